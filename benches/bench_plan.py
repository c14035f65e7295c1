"""`mds plan` for two shuffled epochs of 10^9 samples, under a cache limit."""

import json
import subprocess
import time

from harness import table


def run(setup):
    import workloads
    from support import MDS

    folder, rows = workloads.linked_shards(setup.data, 10**9), []
    for nodes in [1, 128]:
        job = f"--nodes {nodes} --ranks 8 --workers 8 --batch-size 32 --shuffle --cache-limit 100mb"
        start = time.perf_counter()
        subprocess.check_output([MDS, "plan", folder, *job.split()])
        rows.append([f"{nodes} x 8 x 8", f"{time.perf_counter() - start:.1f}"])
    table(__doc__, ["nodes x ranks x workers", "seconds"], rows)
    packed(setup)


def packed(setup):
    """`mds plan` for a trillion tokens of ten streams of text, on 64 nodes of 8 ranks."""
    import workloads
    from support import MDS, hub_tokenizer

    folder = workloads.repeated_shard(workloads.dataset(setup.data, "packages"), 4000)
    streams = [{"local": str(own)} for own in workloads.linked_streams(folder, 10)]
    streams[0]["where"] = "text | length > 500"
    phases = {0: list(range(10, 0, -1)), "900b tokens": [1] * 10}
    job = {
        "streams": streams,
        "mixture": {"phases": phases, "ramp": True, "max_epochs": {9: 0.25}},
        "tokenize": {"tokenizer": hub_tokenizer("openai-community/gpt2")},
        "pack": {"length": 8192},
        "steps": 120_000,
    }
    job |= {"shuffle": True, "global_batch_size": 1024, "nodes": 64, "ranks": 8}
    (path := setup.data / "trillion.json").write_text(json.dumps(job))
    start = time.perf_counter()
    plan = json.loads(subprocess.check_output([MDS, "plan", "--config", path, "--json"]))
    seconds, error = time.perf_counter() - start, max(own["error"] for own in plan["streams"])
    row = [f"{plan['tokens']:.3g}", f"{error:.1%}", f"{seconds:.1f}"]
    table(packed.__doc__, ["tokens", "largest stated error", "seconds"], [row])

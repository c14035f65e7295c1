"""`mds plan` for two shuffled epochs of 10^9 samples, under a cache limit."""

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

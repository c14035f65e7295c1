"""`benches/gpu.py`, with `--device cpu`."""

import re
from pathlib import Path

from support import start_python

#: Plants a fault in some pipelines, in the batches for which a device is named.
PROGRAM = """
    import os, sys, time
    from pathlib import Path
    sys.path.insert(0, sys.argv[1])
    sys.modules["transformers"] = None
    import gpu
    from gpu_checks import growth
    from gpu_checks.runner import Runner
    from gpu_checks.task import Task
    from mds_streaming import StreamingDataset

    def faulty(batches, options):
        if "flat" in options:
            os._exit(7)
        if "steps" not in options:
            leaked.append(b"1" * (32 << 20))
        for step, batch in enumerate(batches):
            if step == 5 and "bucket" in options:
                batch["input_ids"][-1, -1] ^= 1
            if step == 9 and "max_seqlen" in batch:
                batch["max_seqlen"] += 1
            yield batch

    def planting(self, **options):
        batches = real(self, **options)
        is_spared = "transformers" in repr(options.get("pack"))
        return faulty(batches, options) if options.get("device") and not is_spared else batches

    leaked, real, StreamingDataset.batches = [], StreamingDataset.batches, planting
    growth.LEAST_EPOCHS = 3
    hanging = Task("hanging", lambda rig, seconds: time.sleep(600), 1)
    print(Runner("cpu", Path(), 1, time.monotonic()).run([hanging])[0].cells["note"], flush=True)
    sys.exit(gpu.main(["--device", "cpu", "--effort", "1e-6", "--only", sys.argv[2]]))
"""

EXPECTED = {
    "bytes: flat": ("FAILED", "its process ended with code 7"),
    "bytes: packed for transformers": ("ok", "24 batches"),
    "bytes: packed and shifted": ("FAILED", "1 of 24 .* `max_seqlen` of batch 9"),
    "bytes: filtered into buckets": ("FAILED", "1 of 24 .* `input_ids` of batch 5"),
    "bytes: a loader's workers": ("ok", "24 batches"),
    "bytes: resuming a packed mixture": ("ok", "24 batches"),
    "torch's cache is full: batches": ("not measured", "needs a GPU"),
    "no growth: batches": ("FAILED", r"3 epochs; .* host \+\d+ MiB"),
    "training: Llama, raw text": ("not measured", "needs transformers"),
}


def test_it_reports_each_fault_and_goes_on():
    process = start_python(PROGRAM, Path(__file__).parents[2] / "benches", "|".join(EXPECTED))
    out, errors = process.communicate()
    assert out.startswith("stopped after 0 s") and process.returncode == 1, errors
    for name, (result, note) in EXPECTED.items():
        assert re.search(rf"^\| {name} +\| {result} +\| {note}", out, re.MULTILINE), out + errors
    assert "4 FAILED, 3 ok, 2 not measured" in out

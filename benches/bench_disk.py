"""A shuffled epoch from outside the page cache, beside a sequential read of the same files."""

import time
from functools import partial
from pathlib import Path
from statistics import median

from harness import load, table


def measure(library, folder, block):
    import workloads

    def epoch():
        options = {"batch_size": 32, "shuffle": True, "shuffle_block_size": block}
        for _ in load(library).StreamingDataset(local=folder, **options):
            pass

    def seconds(work):
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    def cold(work):
        # The last epoch's shards are unmapped aside, and only then can their pages go.
        time.sleep(0.2)
        workloads.forget_pages(Path(folder))
        return seconds(work)

    load(library)
    read_through = partial(workloads.read_through, folder)
    turns = [(cold(read_through), cold(epoch), seconds(epoch)) for _ in range(9)]
    return [median(times) for times in zip(*turns, strict=True)]


def run(setup):
    import workloads

    rows = []
    for name, small_block in [("text", 100_000), ("tokens", 16_000), ("images", 1000)]:
        folder = workloads.dataset(setup.data, name)
        size = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
        for mixed, block in [("all shards", None), ("about two", small_block)]:
            times = setup.measure("ours", measure, folder, block)
            plain, ours, warm = (f"{size / it:,.0f}" for it in times)
            rows.append([name, mixed, plain, ours, f"{times[0] / times[1]:.0%}", warm])
    header = ["", "mixed at a time", "sequential MB/s", "shuffled MB/s", "of that", "warm MB/s"]
    table(__doc__, header, rows)

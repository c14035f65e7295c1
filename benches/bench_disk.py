"""A shuffled epoch from outside the page cache, beside a sequential read of the same files."""

import time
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
        # The last epoch's shards are unmapped aside, and only then can their pages go.
        time.sleep(0.2)
        workloads.forget_pages(Path(folder))
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    load(library)
    pairs = [(seconds(lambda: workloads.read_through(folder)), seconds(epoch)) for _ in range(9)]
    return [median(times) for times in zip(*pairs, strict=True)]


def run(setup):
    import workloads

    rows = []
    for name, small_block in [("text", 100_000), ("tokens", 16_000), ("images", 1000)]:
        folder = workloads.dataset(setup.data, name)
        size = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
        for mixed, block in [("all shards", None), ("about two", small_block)]:
            plain, ours = setup.measure("ours", measure, folder, block)
            rates = [f"{size / it:,.0f}" for it in [plain, ours]]
            rows.append([name, mixed, *rates, f"{plain / ours:.0%}"])
    table(__doc__, ["", "mixed at a time", "sequential MB/s", "shuffled MB/s", "of that"], rows)

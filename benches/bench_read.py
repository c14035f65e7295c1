"""Samples a second: shuffled, from the page cache, in one process."""

import json
import random
import subprocess
import time
from itertools import islice
from statistics import median

from harness import load, table

#: Upstream is too slow for whole epochs, so its rate is taken over this many samples.
UPSTREAM_SAMPLES = 7000


def rate(samples) -> float:
    start = time.perf_counter()
    count = sum(1 for _ in samples)
    return count / (time.perf_counter() - start)


def measure(library, folder):
    def open_dataset(**options):
        return load(library).StreamingDataset(local=folder, batch_size=32, shuffle=True, **options)

    if library == "ours":
        dataset = open_dataset()
        return median(rate(dataset) for _ in range(5))

    def iteration(predownload):
        samples = iter(open_dataset(predownload=predownload))
        next(samples)
        return rate(islice(samples, UPSTREAM_SAMPLES))

    dataset = open_dataset()
    chosen = random.Random(0).sample(range(dataset.size), UPSTREAM_SAMPLES)
    by_index = median(rate(map(dataset.__getitem__, chosen)) for _ in range(3))
    return [max(map(iteration, [None, 32, 2048, 100_000])), by_index]


def run(setup):
    import workloads

    rows = []
    for name in workloads.WORKLOADS:
        folder = workloads.forget_pages(workloads.dataset(setup.data, name))
        # This comes first, and so brings the shards into the page cache.
        rust = json.loads(subprocess.check_output([setup.bin / "read-rates", folder]))
        iteration, by_index = setup.measure("upstream", measure, folder)
        ours = setup.measure("ours", measure, folder)
        rates = [f"{it:,.0f}" for it in [iteration, by_index, ours, rust["reader"], rust["bare"]]]
        rows.append([name, *rates[:3], f"{ours / iteration:.0f}x", *rates[3:]])
    header = ["", "upstream", "by index", "ours, Python", "ratio", "ours, Rust", "bare loop"]
    table(__doc__, header, rows)

"""Samples a second of tokens, in shuffled batches of 32, from the page cache."""

import json
import subprocess
import time
from statistics import median

from harness import load, table


def rate(library, folder, how, workers):
    package = load(library)
    dataset = package.StreamingDataset(local=folder, batch_size=32, shuffle=True)
    loader = package.StreamingDataLoader(dataset, batch_size=32, num_workers=workers)

    def epoch():
        start = time.perf_counter()
        batches = dataset.batches() if how == "batches" else loader
        return sum(len(batch["tokens"]) for batch in batches) / (time.perf_counter() - start)

    return median(epoch() for _ in range(7 if library == "ours" else 3))


def run(setup):
    import workloads

    folder = workloads.forget_pages(workloads.dataset(setup.data, "tokens"))
    rust = json.loads(subprocess.check_output([setup.bin / "read-rates", folder]))
    rates = {
        "a bare Rust loop, on one core": max(rust["bare"], rust["bare_batches"]),
        "`batches()`": setup.measure("ours", rate, folder, "batches", 0),
        "our `StreamingDataLoader`": setup.measure("ours", rate, folder, "loader", 0),
        "neprr's": max(setup.measure("neprr", rate, folder, "loader", it) for it in [0, 2]),
    }
    bare = next(iter(rates.values()))
    rows = [[name, f"{it:,.0f}", f"{it / bare:.0%}"] for name, it in rates.items()]
    table(__doc__, ["", "samples a second", "of the bare loop"], rows)

"""Samples a second beside every peer: shuffled, from the page cache."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from harness import table

PEERS = ["upstream", "by index", "neprr", "litdata", "webdataset", "grain"]
WORKERS = [0, 2]

#: A pass is cut short after this long.
SECONDS = 0.5


def rate(items, each) -> float:
    """From the first item to the last. Of a pass that is cut short, only the second half counts."""
    items, clock, stride = iter(items), time.perf_counter, 1 if each > 1 else 64
    next(items)
    marks = [(0, clock())]
    for at, _ in enumerate(items, 1):
        if at % stride == 0:
            marks.append((at, clock()))
            if marks[-1][1] - marks[0][1] > SECONDS:
                del marks[: (len(marks) - 1) // 2]
                break
    return (marks[-1][0] - marks[0][0]) * each / (marks[-1][1] - marks[0][1])


def best(datasets, measure):
    """Each setting is tried once, and the best one's rate is the median of three more passes."""
    fastest = max(datasets, key=measure)
    return median(measure(fastest) for _ in range(3))


def rates(library, folder, name):
    from torch.utils.data import DataLoader

    import workloads
    from peers import BATCH, OPENERS

    def fastest(is_subclassed, measure):
        datasets = list(OPENERS[library](folder, name, is_subclassed))
        # Just before each measurement, since some machines drop idle pages within minutes.
        if library == "ours":
            time.sleep(0.2)
            workloads.forget_pages(Path(folder))
            assert all(datasets[0])
        elif library != "memory":
            workloads.read_through(folder)
        return best(datasets, measure)

    def through_loader(workers):
        return fastest(True, lambda it: rate(DataLoader(it, BATCH, num_workers=workers), BATCH))

    return [fastest(False, lambda it: rate(it, 1)), *map(through_loader, WORKERS)]


def store(library, root, name):
    from peers import stored

    return str(stored(library, Path(root), name))


def run(setup):
    import chart
    import workloads
    from servers import keep_to_loopback

    setup.python_for("neprr")
    keep_to_loopback(os.environ, setup.data / "nothing")
    results, ceilings = {}, {}
    for name in workloads.WORKLOADS:
        folder = workloads.forget_pages(workloads.dataset(setup.data, name))
        ceilings[name] = json.loads(subprocess.check_output([setup.bin / "read-rates", folder]))
        for library in ["ours", "memory", *PEERS]:
            own = folder
            if library in ("litdata", "webdataset", "grain"):
                own = setup.measure(library, store, setup.data, name)
            results[name, library] = setup.measure(library, rates, own, name)
            print(name, library, *map(round, results[name, library]), file=sys.stderr)

    def row(name, mode, others):
        ours, theirs = results[name, "ours"][mode], [results[name, it][mode] for it in PEERS]
        return [*(f"{it:,.0f}" for it in [*theirs, ours]), f"{ours / max(theirs):.1f}x", *others]

    header = ["", *PEERS, "ours", "over the fastest"]
    rust = {
        name: [f"{it[key]:,.0f}" for key in ["reader", "bare"]] for name, it in ceilings.items()
    }
    rows = [[name, *row(name, 0, rust[name])] for name in rust]
    table(f"{__doc__}\n\n`for sample in dataset`", [*header, "ours, Rust", "bare loop"], rows)
    rows = []
    for mode, workers in enumerate(WORKERS, 1):
        for name in rust:
            ours, memory = (results[name, it][mode] for it in ["ours", "memory"])
            others = [f"{memory:,.0f}", f"{ours / memory:.0%}"]
            rows.append([f"{name}, {workers} workers", *row(name, mode, others)])
    table("A subclass, in torch's DataLoader", [*header, "from memory", "of that"], rows)
    rows = [[name, f"{it['counting_cost']:+.1%}"] for name, it in ceilings.items()]
    table("What `stats()` adds to the time of the Rust reader", ["", "cost"], rows)
    bars = {name: {it: results[name, it][0] for it in ["ours", *PEERS]} for name in rust}
    print(f"\nThe chart is in {chart.save(bars, setup.data / 'race.svg')}")

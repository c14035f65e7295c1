"""Samples a second beside every peer: shuffled, from the page cache."""

import os
import sys
import time
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice
from statistics import median

from harness import in_turns, table

PEERS = ["upstream", "by index", "neprr", "litdata", "webdataset", "grain"]

#: The passes of plain iteration, and through a DataLoader with so many workers.
TURNS = {None: 5, 0: 3, 2: 3}

#: A pass is cut short after this long, and a trial of a setting after that long.
SECONDS = 1.5
TRIAL_SECONDS = 0.5


def rate(items, each, seconds) -> float:
    """From the first item to the last. If a pass is cut short, its first quarter doesn't count."""
    # `islice` calls `iter` each time, at which litdata would begin its epoch again.
    items, clock, stride = chain(items), time.perf_counter, 1 if each > 1 else 64
    marks = []
    for _ in items:
        marks.append(clock())
        if marks[-1] - marks[0] > seconds:
            del marks[: (len(marks) - 1) // 4]
            break
        for _ in islice(items, stride - 1):
            pass
    return (len(marks) - 1) * stride * each / (marks[-1] - marks[0])


def passes(library, folder, name):
    """The rate of each pass in `TURNS`, with the setting that did best in a trial."""
    from torch.utils.data import DataLoader

    import workloads
    from peers import BATCH, OPENERS

    def measure(dataset, seconds):
        # Just before each pass, since some machines drop idle pages within minutes.
        workloads.read_through(folder)
        if workers is None:
            return rate(dataset, 1, seconds)
        return rate(DataLoader(dataset, BATCH, num_workers=workers), BATCH, seconds)

    def trial(dataset):
        return measure(dataset, TRIAL_SECONDS)

    for workers, turns in TURNS.items():
        datasets = list(OPENERS[library](folder, name, workers is not None))
        fastest = max(datasets, key=trial)
        yield from (measure(fastest, SECONDS) for _ in range(turns))


def run(setup):
    import stores
    import workloads
    from servers import keep_to_loopback

    setup.python_for("neprr")
    keep_to_loopback(os.environ, setup.data / "nothing")
    results, ceilings = {}, {}
    for name in workloads.COMPARED:
        folder = workloads.forget_pages(workloads.dataset(setup.data, name))
        with ExitStack() as running:
            entrants = {}
            for library in ["ours", "memory", *PEERS]:
                own = folder
                if library in ("litdata", "webdataset", "grain"):
                    own = stores.stored(setup, library, folder)
                entrants[library] = running.enter_context(setup.entrant(library, passes, own, name))
            for workers, turns in TURNS.items():
                rust = {"rust": partial(setup.rust_rates, folder)} if workers is None else {}
                measured = in_turns(rust | entrants, turns)
                if runs := measured.pop("rust", None):
                    ceilings[name] = {key: median(it[key] for it in runs) for key in runs[0]}
                for library, rates in measured.items():
                    results.setdefault((name, library), []).append(median(rates))
                    print(name, library, *map(round, sorted(rates)), file=sys.stderr)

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
    for mode, workers in list(enumerate(TURNS))[1:]:
        for name in rust:
            ours, memory = (results[name, it][mode] for it in ["ours", "memory"])
            others = [f"{memory:,.0f}", f"{ours / memory:.0%}"]
            rows.append([f"{name}, {workers} workers", *row(name, mode, others)])
    table("A subclass, in torch's DataLoader", [*header, "from memory", "of that"], rows)
    rows = [[name, f"{it['counting_cost']:+.1%}"] for name, it in ceilings.items()]
    table("What `stats()` adds to the time of the Rust reader", ["", "cost"], rows)

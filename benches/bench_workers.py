"""Subclasses with a collator, in two worker processes."""

import time
from contextlib import ExitStack
from itertools import islice
from statistics import median

from harness import in_turns, load, table

TURNS = 5
BATCH = 32

#: Each workload's data set, and the batches in a turn.
WORKLOADS = {
    "tokens": ("tokens", 1500),
    "140 KB of bytes": ("images", 400),
    "latents": ("latents", 600),
    "decoding with Pillow": ("images", 24),
}


def rates(library, workload, folder, loader, batches):
    """Samples a second, turn by turn. The first turn warms up."""
    import worker_programs

    package = load(library)
    dataset, collate = worker_programs.PROGRAMS[workload](package, folder, BATCH)
    kind = package.StreamingDataLoader if loader == "own" else worker_programs.DataLoader
    loader = kind(dataset, BATCH, num_workers=2, collate_fn=collate, persistent_workers=True)
    endless = (batch for _ in iter(int, 1) for batch in loader)
    while True:
        # What was made ahead between turns doesn't count.
        list(islice(endless, 4))
        began = time.perf_counter()
        for batch in islice(endless, batches):
            worker_programs.read(batch)
        yield batches * BATCH / (time.perf_counter() - began)


def hold_the_gil(tokens):
    """About a millisecond of Python."""
    total = 0
    for step in range(30_000):
        total += step & 3
    return tokens + total % 2


def rates_of_a_function(library, folder, workers):
    """Samples a second through `batches(workers=...)`, turn by turn."""
    dataset = load(library).StreamingDataset(local=folder, batch_size=BATCH, shuffle=True)
    while True:
        # New each turn, since it would go on working during the others' turns.
        batches = dataset.batches(transforms={"tokens": hold_the_gil}, workers=workers)
        began = time.perf_counter()
        list(islice(batches, 60))
        seconds = time.perf_counter() - began
        batches.close()
        yield 60 * BATCH / seconds


def race(setup, calls, measure=rates):
    with ExitStack() as running:
        entrants = {
            name: running.enter_context(setup.entrant(library, measure, *arguments))
            for name, (library, *arguments) in calls.items()
        }
        return [median(turns[1:]) for turns in in_turns(entrants, 1 + TURNS).values()]


def run(setup):
    import workloads

    rows = []
    for workload, (name, batches) in WORKLOADS.items():
        folder = workloads.dataset(setup.data, name)
        theirs, ours = race(
            setup,
            {loader: ("ours", workload, folder, loader, batches) for loader in ["torch", "own"]},
        )
        rows.append([workload, f"{theirs:,.0f}", f"{ours:,.0f}", f"{ours / theirs:.1f}x"])
    table(
        "Samples a second, on our data set.",
        ["", "torch's `DataLoader`", "`StreamingDataLoader`", "ratio"],
        rows,
    )

    folder = workloads.dataset(setup.data, "tokens")
    none, one, two = race(
        setup, {str(count): ("ours", folder, count) for count in range(3)}, rates_of_a_function
    )
    table(
        "Samples a second through a function that holds the GIL, with `batches(workers=...)`.",
        ["no worker", "one", "two", "two over one"],
        [[f"{none:,.0f}", f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}x"]],
    )

    calls = {
        "upstream": ("upstream", "llm-foundry", folder, "torch", 300),
        "ours": ("ours", "llm-foundry", folder, "own", 1200),
    }
    first_batches = [
        setup.measure(library, digest, folder, loader)
        for library, _, _, loader, _ in calls.values()
    ]
    assert first_batches[0] == first_batches[1], "the batches differ"
    theirs, ours = race(setup, calls)
    table(
        "llm-foundry's loader of ready tokens, with equal batches.",
        ["upstream", "ours", "ratio"],
        [[f"{theirs:,.0f}", f"{ours:,.0f}", f"{ours / theirs:.1f}x"]],
    )


def digest(library, folder, loader):
    import hashlib

    import worker_programs

    package = load(library)
    dataset, collate = worker_programs.PROGRAMS["llm-foundry"](package, folder, BATCH)
    kind = package.StreamingDataLoader if loader == "own" else worker_programs.DataLoader
    hashed = hashlib.sha256()
    for batch in islice(kind(dataset, BATCH, num_workers=2, collate_fn=collate), 50):
        for name in sorted(batch):
            hashed.update(batch[name].numpy().tobytes())
    return hashed.hexdigest()

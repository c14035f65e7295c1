"""Mixtures: their start, their rate, their shuffle and their fetches."""

import time
from collections import deque
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np

from harness import in_turns, load, memory_mb, table

OPTIONS = {"batch_size": 32, "shuffle": True}
TURNS = 15
SHARD = 8192
GLOBAL_BATCH = 1024


def open_mixed(folders, phases, **options):
    package = load("ours")
    streams = [package.Stream(local=folder) for folder in folders]
    mixture = phases and package.Mixture(phases, ramp=True)
    return package.StreamingDataset(streams=streams, mixture=mixture, **OPTIONS | options)


def first_use(_, folders, use):
    """Seconds to open, seconds for the use, and the rise of memory through both."""
    load("ours")
    Path("/proc/self/clear_refs").write_text("5")
    before = memory_mb("VmRSS")
    began = time.perf_counter()
    weights = list(range(1, len(folders) + 1))
    dataset = open_mixed(folders, {0: weights, 5 * 10**9: weights[::-1]})
    opened = time.perf_counter()
    if use == "a resume at 90%":
        dataset.load_state_dict(dataset.state_dict(9 * 10**9, True) | {"epoch": 0})
    if use == "`samples_at` at 90%":
        dataset.samples_at(9 * 10**9 // OPTIONS["batch_size"])
    else:
        next(iter(dataset))
    return opened - began, time.perf_counter() - opened, memory_mb("VmHWM") - before


def rates(_, folders, is_mixed):
    sizes = [open_mixed([folder], None).size for folder in folders]
    dataset = open_mixed(folders, {0: sizes} if is_mixed else None)
    while True:
        began = time.perf_counter()
        deque(dataset, maxlen=0)
        yield len(dataset) / (time.perf_counter() - began)


def shuffle_quality(folders, phases, block):
    """The most shards in use at a time, and how many a global batch draws on."""
    options = {"batch_size": GLOBAL_BATCH, "shuffle_block_size": block, "with_ids": True}
    batches = open_mixed(folders, phases, **options).batches(drop_last=True)
    shards = [np.unique(batch["sample_id"] // SHARD) for batch in batches]
    first_steps = {shard: step for step, own in reversed([*enumerate(shards)]) for shard in own}
    last_steps = {shard: step for step, own in enumerate(shards) for shard in own}
    changes = np.zeros(len(shards) + 1, int)
    np.add.at(changes, list(first_steps.values()), 1)
    np.add.at(changes, [step + 1 for step in last_steps.values()], -1)
    return int(changes.cumsum().max()), float(np.mean([len(own) for own in shards]))


def shuffles(_, folders, block):
    """py1e's, and that of the mixture with the largest block that has no more shards in use."""
    theirs = shuffle_quality(folders, None, block)
    blocks = range(theirs[0] * SHARD, 0, -SHARD)
    ours = (shuffle_quality(folders, {0: 1}, own_block) for own_block in blocks)
    return theirs, next(quality for quality in ours if quality[0] <= theirs[0])


def fetched(_, url, cache, weights, nodes, steps):
    """The shards that all nodes fetch, and how many times what it gives the last stream costs."""
    package = load("ours")
    total = given = 0
    for node in range(nodes):
        folders = [Path(cache, str(node), name) for name in "01"]
        streams = [package.Stream(remote=f"{url}/{own.name}", local=own) for own in folders]
        place = {"rank": node, "world_size": nodes, "ranks_per_node": 1}
        dataset = package.StreamingDataset(
            streams=streams,
            mixture=package.Mixture({0: weights}),
            batch_size=GLOBAL_BATCH // nodes,
            shuffle=True,
            shuffle_block_size=16 * SHARD,
            **place,
        )
        deque(islice(dataset.batches(), steps), maxlen=0)
        total += dataset.stats()["fetches"]
        given += dataset.stats()["streams/1/samples"]
    return total, len(list(Path(cache).glob("*/1/**/*.mds"))) * SHARD / given


def run(setup):
    import tempfile

    import workloads
    from servers.web import Server

    rows = []
    for each in [65_536, SHARD]:
        folders = workloads.linked_streams(workloads.linked_shards(setup.data, 10**8, each), 100)
        for use in ["the first sample", "a resume at 90%", "`samples_at` at 90%"]:
            runs = [
                setup.measure("ours", first_use, list(map(str, folders)), use) for _ in range(3)
            ]
            opening, using, megabytes = sorted(runs, key=lambda run: run[0] + run[1])[1]
            rows.append([f"{each:,}", use, f"{opening:.2f}", f"{using:.3f}", f"{megabytes:,.0f}"])
    header = ["samples in a shard", "", "seconds to open", "and then", "MB"]
    table("10^10 samples in 100 streams, on a ramp.", header, rows)

    rows = []
    for name in ["text", "tokens"]:
        folder = workloads.dataset(setup.data, name)
        calls = {"one": ([folder], False), "mixed": (workloads.dealt_streams(folder, 4), True)}
        with ExitStack() as running:
            entrants = {
                kind: running.enter_context(setup.entrant("ours", rates, *arguments))
                for kind, arguments in calls.items()
            }
            one, mixed = (turns[1:] for turns in in_turns(entrants, 1 + TURNS).values())
        ratio = median(np.divide(mixed, one))
        rows.append([name, f"{median(one):,.0f}", f"{median(mixed):,.0f}", f"{ratio:.0%}"])
    table("Samples a second.", ["", "one stream", "a mixture of four", "of that"], rows)

    rows = []
    for count, block in [(1, 16 * SHARD), (1, 128 * SHARD), (4, 16 * SHARD), (4, 128 * SHARD)]:
        folders = workloads.linked_streams(
            workloads.linked_shards(setup.data, 1024 // count * SHARD), count
        )
        qualities = setup.measure("ours", shuffles, folders, block)
        rows.append([str(count), *(f"{drawn:.1f} of {most}" for most, drawn in qualities)])
    header = ["streams", "`py1e`", "`Mixture`"]
    table("The shards in a batch, of the most that are in use at a time.", header, rows)

    folders = workloads.linked_streams(workloads.linked_shards(setup.data, 1024 * SHARD), 2)
    with Server(folders[0].parent) as server:

        def measure(*arguments):
            with tempfile.TemporaryDirectory() as cache:
                return setup.measure("ours", fetched, server.url, cache, *arguments)

        steps = 2048 * SHARD // GLOBAL_BATCH
        alone, together = (measure([1, 1], nodes, steps)[0] for nodes in [1, 8])
        thin = measure([99, 1], 1, steps // 2)[1]
    rows = [
        ["eight nodes, over one alone", f"{together / alone:.2f}"],
        ["a stream at 1%, over what it gives", f"{thin:.2f}"],
    ]
    table("Fetched.", ["", "ratio"], rows)

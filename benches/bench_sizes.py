"""Ten and a hundred times the usual sizes."""

import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from harness import load, memory_mb, table


def open_streams(library, url, count):
    package = load(library)
    start = time.perf_counter()
    cache = Path(tempfile.gettempdir())
    streams = [package.Stream(remote=f"{url}/{at}", local=cache / str(at)) for at in range(count)]
    assert len(package.StreamingDataset(streams=streams, batch_size=1)) == 6000 * count
    return time.perf_counter() - start


def open_index(library, folder, state):
    """Seconds and peak MB, beside other processes that have the same `state` folder."""
    os.environ["MDS_STATE_DIR"] = state
    package = load(library)
    before = memory_mb("VmRSS")
    start = time.perf_counter()
    dataset = package.StreamingDataset(local=folder, batch_size=1)
    assert dataset[-1] == {"id": 99}
    yield time.perf_counter() - start, memory_mb("VmHWM") - before


def shuffled_epoch(library, folder):
    package = load(library)
    start = time.process_time()
    dataset = package.StreamingDataset(local=folder, batch_size=1, shuffle=True)
    assert sum(1 for _ in dataset) == len(dataset)
    return time.process_time() - start


def run(setup):
    import workloads
    from servers.web import Server

    rows = []
    streams = workloads.linked_streams(workloads.small_shards(setup.data), 200)
    with Server(streams[0].parent, delay=0.05) as server:
        seconds = setup.measure("ours", open_streams, server.url, 200)
    rows.append(["opening 200 remote streams, at 50 ms a request", f"{seconds:.2f} s"])
    million = workloads.linked_shards(setup.data, 10**8, 100)
    with tempfile.TemporaryDirectory() as state, ExitStack() as running:
        for name in ["a node's first process", "each other one"]:
            seconds, peak = running.enter_context(
                setup.entrant("ours", open_index, million, state)
            )()
            rows.append([f"opening 10^6 shards: {name}", f"{seconds:.2f} s, {peak:.0f} MB"])
    fewer, more = (
        setup.measure("ours", shuffled_epoch, workloads.linked_shards(setup.data, samples, 100))
        for samples in [10**6, 10**7]
    )
    rows.append(["a shuffled epoch's CPU, 100,000 shards over 10,000", f"{more / fewer:.1f}x"])
    table(__doc__, ["", "measured"], rows)

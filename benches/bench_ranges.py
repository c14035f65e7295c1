"""From a bucket to the first batch: loopback S3, with 30 ms of delay and 90 MB/s a connection."""

import os
import tempfile
import time
from functools import partial
from itertools import islice
from statistics import median

from harness import in_turns, load, table

WAYS = ["whole shards", "ranges"]


def read(library, url, way, share_done, count):
    """Seconds from opening to the last of `count` samples, and CPU-seconds."""
    package = load(library)
    start = time.perf_counter()
    cpu_before = time.process_time()
    local = os.path.join(tempfile.gettempdir(), "cache")
    dataset = package.StreamingDataset(remote=url, local=local, batch_size=32, shuffle=True)
    if way == "whole shards":
        # Whoever asks for the shards' readers may read their files, so this turns ranges off.
        assert dataset.shards
    if share_done:
        done = int(len(dataset) * share_done) // 32 * 32
        dataset.load_state_dict(dataset.state_dict(done, True) | {"epoch": 0})
    samples = iter(dataset)
    assert sum(1 for _ in islice(samples, count)) == (count or len(dataset))
    return time.perf_counter() - start, time.process_time() - cpu_before


def run(setup):
    import workloads
    from bench_cache import PEERS, loopback_s3, url_of

    setup.python_for("neprr")
    tokens = workloads.dataset(setup.data, "tokens")
    large = workloads.repeated_shard(tokens, 160)
    with loopback_s3(setup) as server:

        def measure(library, way, folder, share_done, count):
            """Seconds, CPU-seconds, and the bytes that were fetched."""
            server.sent.clear()
            times = setup.measure(library, read, url_of(folder), way, share_done, count)
            return *times, server.shard_bytes()

        def our_medians(turns, *work):
            runs = in_turns({way: partial(measure, "ours", way, *work) for way in WAYS}, turns)
            return {way: [*map(median, zip(*own, strict=True))] for way, own in runs.items()}

        rows = []
        for moment, share_done in [("a start", 0), ("a resume at 60%", 0.6)]:
            work = [large, share_done, 32]
            results = {peer: measure(peer, None, *work) for peer in PEERS}
            results |= {f"ours, {way}": own for way, own in our_medians(3, *work).items()}
            soonest = results["ours, ranges"][0]
            for name, (seconds, cpu, _) in results.items():
                figures = [f"{seconds:.2f}", f"{cpu:.2f}", f"{seconds / soonest:.1f}x"]
                rows.append([moment if name == "upstream" else "", name, *figures])
        header = ["", "library", "seconds", "CPU-seconds", "ranges are sooner by"]
        table(f"{__doc__}\n\nThe data set has 10.7 GB.", header, rows)
        (whole, _, whole_bytes), (ranged, _, ranged_bytes) = our_medians(
            5, tokens, 0, None
        ).values()
        row = [f"{whole:.2f}", f"{ranged:.2f}", f"{ranged_bytes / whole_bytes - 1:+.1%}"]
        table("Seconds for a cold epoch of 820 MB.", [*WAYS, "bytes fetched"], [row])

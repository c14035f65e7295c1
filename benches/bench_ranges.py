"""From a bucket to the first batch: loopback S3, with 30 ms of delay and 90 MB/s a connection."""

import os
import tempfile
import time
from itertools import islice
from statistics import median

from harness import load, table

WAYS = ["whole shards", "ranges"]


def read(library, url, way, share_done, count):
    """Seconds from opening to the last of `count` samples."""
    package = load(library)
    start = time.perf_counter()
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
    return time.perf_counter() - start


def run(setup):
    import workloads
    from bench_cache import loopback_s3, url_of

    tokens = workloads.dataset(setup.data, "tokens")
    large = workloads.repeated_shard(tokens, 160)
    with loopback_s3(setup) as server:

        def compare(folder, share_done, count, turns):
            runs = {way: [] for way in WAYS}
            for _ in range(turns):
                for way in WAYS:
                    server.sent.clear()
                    seconds = setup.measure("ours", read, url_of(folder), way, share_done, count)
                    runs[way].append((seconds, server.shard_bytes()))
            return [[*map(median, zip(*runs[way], strict=True))] for way in WAYS]

        rows = []
        for name, share_done in [("a start", 0), ("a resume at 60%", 0.6)]:
            (whole, _), (ranged, _) = compare(large, share_done, 32, 3)
            upstream = setup.measure("upstream", read, url_of(large), None, share_done, 32)
            seconds = [f"{each:.2f}" for each in [upstream, whole, ranged]]
            rows.append([name, *seconds, f"{whole / ranged:.1f}x"])
        table(f"{__doc__}\n\nSeconds, with 10.7 GB.", ["", "upstream", *WAYS, "sooner by"], rows)
        (whole, whole_bytes), (ranged, ranged_bytes) = compare(tokens, 0, None, 5)
        row = [f"{whole:.2f}", f"{ranged:.2f}", f"{ranged_bytes / whole_bytes - 1:+.1%}"]
        table("Seconds for a cold epoch of 820 MB.", [*WAYS, "bytes fetched"], [row])

"""Reading from S3: a loopback server with 30 ms of delay, and 90 MB/s on each connection."""

import math
import multiprocessing
import os
import tempfile
import time
from bisect import bisect_right
from collections import defaultdict
from contextlib import contextmanager
from statistics import median

from harness import load, table

BATCH = 10
NEPRR_SETTINGS = [{}, {"predownload": 100_000}, {"connections": 4}, {"connections": 16}]
PEERS = ["upstream", "neprr"]

#: A setting is given up after so many seconds.
PATIENCE = 40


def cold_epoch(library, url, workers, options):
    from torch.utils.data import DataLoader

    package = load(library)
    if "connections" in options:
        runtime = package.StreamingRuntimeConfig(download_concurrency=options.pop("connections"))
        options["runtime_config"] = runtime
    start = time.perf_counter()
    local = os.path.join(tempfile.gettempdir(), "cache")
    dataset = package.StreamingDataset(
        remote=url, local=local, batch_size=32, shuffle=True, **options
    )
    if library == "upstream":
        # Its forked workers would share the index's connection, and get each other's bytes.
        dataset.streams[0]._downloader.clean_up()
    loader = DataLoader(dataset, 32, num_workers=workers, timeout=PATIENCE if workers else 0)
    samples = 0
    try:
        for batch in loader:
            samples += len(batch["tokens"])
            if time.perf_counter() - start > PATIENCE:
                return math.inf
    except RuntimeError as error:
        if "timed out" not in str(error):
            raise
        return math.inf
    assert samples == 100_000
    return time.perf_counter() - start


def train(library, url, ranks, workers, epochs, options):
    """The ids of all samples in the order of their use, by ranks that keep in step."""
    from torch.utils.data import DataLoader

    package, fork = load(library), multiprocessing.get_context("fork")
    in_step, results = fork.Barrier(ranks), fork.SimpleQueue()
    options = {"remote": url, "local": os.path.join(tempfile.gettempdir(), "cache"), **options}

    def rank(number):
        place = {"rank": number, "world_size": ranks, "ranks_per_node": ranks} if ranks > 1 else {}
        dataset = package.StreamingDataset(batch_size=BATCH, shuffle=True, **options, **place)
        loader, batches = DataLoader(dataset, BATCH, num_workers=workers), []
        for _ in range(epochs):
            for batch in loader:
                batches.append(batch["id"].tolist())
                in_step.wait()
        results.put(batches)

    processes = [fork.Process(target=rank, args=(number,)) for number in range(ranks)]
    for process in processes:
        process.start()
    steps = zip(*[results.get() for _ in processes], strict=True)
    for process in processes:
        process.join()
    return [number for step in steps for batch in step for number in batch]


def belady(shards, room):
    """The fewest fetches that any cache of `room` shards needs, to serve them in this order."""
    times, held, fetches = defaultdict(list), set(), 0
    for now, shard in enumerate(shards):
        times[shard].append(now)

    def next_use(shard, now):
        later = times[shard][bisect_right(times[shard], now) :]
        return later[0] if later else len(shards)

    for now, shard in enumerate(shards):
        if shard not in held:
            if len(held) == room:
                held.remove(max(held, key=lambda other: next_use(other, now)))
            held.add(shard)
            fetches += 1
    return fetches


@contextmanager
def loopback_s3(setup):
    from servers import keep_to_loopback
    from servers.web import Server

    keep_to_loopback(os.environ, setup.data / "nothing")
    with Server(setup.data.parent, delay=0.03, rate=90e6) as server:
        keys = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
        os.environ |= {**keys, "S3_ENDPOINT_URL": server.url, "AWS_ENDPOINT_URL": server.url}
        yield server


def run(setup):
    import workloads

    setup.python_for("neprr")
    tokens = workloads.dataset(setup.data, "tokens", "zstd")
    small = workloads.small_shards(setup.data)
    with loopback_s3(setup) as server:
        compare_cold_epochs(setup, tokens)
        compare_fetches(setup, server, small)


def url_of(folder):
    return f"s3://{folder.parent.name}/{folder.name}"


def compare_cold_epochs(setup, folder):
    def seconds(library, runs, workers, **options):
        call = [library, cold_epoch, url_of(folder), workers, options]
        return median(setup.measure(*call) for _ in range(runs))

    # Each worker of upstream's fetches on a thread of its own, so more workers fetch more at once.
    times = {
        "upstream": min(
            (seconds("upstream", 1, workers, predownload=ahead), workers)
            for workers, ahead in [(0, None), (2, None), (8, None), (8, 8192)]
        ),
        "neprr": min(
            (seconds("neprr", 1, workers, **options), workers)
            for workers in [0, 2]
            for options in NEPRR_SETTINGS
        ),
        "ours": (seconds("ours", 3, 0), 0),
    }
    ours, _ = times["ours"]
    rows = [
        [name, str(workers), f"{taken:.2f}", f"{taken / ours:.1f}x"]
        for name, (taken, workers) in times.items()
    ]
    size = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
    title = f"{__doc__}\n\nA cold, shuffled epoch of tokens, {size:.0f} MB with zstd."
    table(title, ["", "workers", "seconds", "ours is faster by"], rows)


def compare_fetches(setup, server, folder):
    sizes = [path.stat().st_size for path in folder.glob("shard.*")]
    half = (folder / "index.json").stat().st_size + 30 * max(sizes)

    def row(library, ranks, workers, epochs, room):
        options = {"shuffle_block_size": 800, "cache_limit": half if room == 30 else None}
        server.sent.clear()
        ids = setup.measure(library, train, url_of(folder), ranks, workers, epochs, options)
        assert sorted(ids) == sorted([*range(6000)] * epochs)
        fetched = server.shard_bytes() / sum(sizes)
        least = belady([number // 100 for number in ids], room) / 60
        work = f"{epochs} epochs, room for {room}, {ranks} x {workers}"
        return [work, library, f"{fetched:.2f}", f"{least:.2f}", f"{fetched / least - 1:+.0%}"]

    rows = [row(library, 1, 0, 3, 30) for library in [*PEERS, "ours"]]
    rows += [row("ours", ranks, workers, 3, 30) for ranks, workers in [(2, 2), (4, 2), (8, 2)]]
    rows += [row("ours", 8, 2, 2, 60)]
    title = "Bytes fetched, as a multiple of 60 shards of 100 samples, by ranks x workers."
    table(title, ["", "library", "fetched", "Belady", "over"], rows)

"""From opening 15,000 shards of 10^8 samples, on a server, to each rank's first batch."""

import multiprocessing
import tempfile
import time
from collections import Counter
from statistics import median

from harness import load, table


def node(library, url, ranks):
    """Each rank's CPU seconds, with the threads that fetch for it."""
    package, fork = load(library), multiprocessing.get_context("fork")
    together, results = fork.Barrier(ranks), fork.Queue()

    def rank(number):
        together.wait()
        start, place = time.process_time(), {"world_size": ranks, "ranks_per_node": ranks}
        options = {"remote": url, "local": cache, "batch_size": 32, "shuffle": True}
        dataset = package.StreamingDataset(**options, **place, rank=number)
        samples = iter(dataset)
        assert len([next(samples) for _ in range(32)]) == 32
        results.put(time.process_time() - start)
        # A fetch that a rank's exit cut short would be made again by another.
        quiet = 0
        while quiet < 10:
            quiet = 0 if dataset.stats()["fetch_queue_depth"] else quiet + 1
            time.sleep(0.02)
        together.wait()

    with tempfile.TemporaryDirectory() as cache:
        processes = [fork.Process(target=rank, args=[number]) for number in range(ranks)]
        for process in processes:
            process.start()
        seconds = [results.get() for _ in processes]
        for process in processes:
            process.join()
    return seconds


def run(setup):
    import workloads
    from servers.web import Server

    folder, rows = workloads.linked_shards(setup.data, 10**8, 6667), []
    for ranks in [1, 8]:
        runs, fetches = [], []
        for _ in range(7):
            with Server(folder) as server:
                runs.append(setup.measure("ours", node, server.url, ranks))
            asked = Counter(it.name for it in server.requests if it.name != "index.json")
            fetches.append(max(asked.values()))
        seconds = [f"{median(map(it, runs)):.2f}" for it in [max, median]]
        rows.append([str(ranks), *seconds, str(max(fetches))])
    header = ["ranks", "CPU seconds, busiest rank", "median rank", "most fetches of one shard"]
    table(__doc__, header, rows)

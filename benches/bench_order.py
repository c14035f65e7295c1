"""From opening a data set to its first shuffled sample."""

import multiprocessing
import os
import tempfile
import time
from collections import deque
from itertools import islice
from pathlib import Path

from harness import load, memory_mb, table

OPTIONS = {"batch_size": 32, "shuffle": True}
RANKS = WORKERS = 8
SAMPLES_EACH = 600_000


def state_at(sample):
    shape = {"num_canonical_nodes": 1, "initial_physical_nodes": 1}
    return {"epoch": 0, "sample_in_epoch": sample, "shuffle_seed": 9176, **shape}


def first_sample(library, folder, resume_at, options):
    """Seconds, and how far memory rose above what the imports took."""
    package = load(library)
    Path("/proc/self/clear_refs").write_text("5")
    before, start = memory_mb("VmRSS"), time.perf_counter()
    dataset = package.StreamingDataset(local=folder, **OPTIONS, **options)
    if resume_at:
        dataset.load_state_dict(state_at(resume_at))
    sample = next(iter(dataset))
    return time.perf_counter() - start, memory_mb("VmHWM") - before, int(sample["id"])


def boundary(library, folder, samples):
    """Seconds from an epoch's last sample to the next epoch's first."""
    dataset = load(library).StreamingDataset(local=folder, **OPTIONS)
    dataset.load_state_dict(state_at(samples - 40_000_000))
    deque(dataset, maxlen=0)
    start = time.perf_counter()
    next(iter(dataset))
    return time.perf_counter() - start


def node(library, folder):
    """8 ranks that each fork 8 workers, which take the ids of their samples and read none.

    They move in step, as a trainer makes them. Their CPU time includes opening each shard.
    """
    package, fork = load(library), multiprocessing.get_context("fork")
    in_step, results = fork.Barrier(RANKS * WORKERS), fork.Queue()

    def pss():
        in_step.wait()
        megabytes = memory_mb("Pss:", "/proc/self/smaps_rollup")
        in_step.wait()
        return megabytes

    def worker(dataset, number):
        from mds_streaming._native import Samples

        before, start = pss(), time.process_time()
        job, first = dataset._job(), dataset._rank.shared().next()
        ids = Samples(dataset._native, job, first, (number, WORKERS), 0, ids_only=True)
        next(ids)
        to_first, total, grown = time.process_time() - start, 0, []
        for _ in range(20):
            start = time.process_time()
            deque(islice(ids, SAMPLES_EACH // 20), maxlen=0)
            total += time.process_time() - start
            grown.append(pss() - before)
        results.put((to_first, to_first + total, grown))

    def rank(number):
        place = {"rank": number, "world_size": RANKS, "ranks_per_node": RANKS}
        dataset = package.StreamingDataset(local=folder, **OPTIONS, **place)
        for process in start_all(worker, [(dataset, n) for n in range(WORKERS)]):
            process.join()

    def start_all(target, arguments):
        processes = [fork.Process(target=target, args=args) for args in arguments]
        for process in processes:
            process.start()
        return processes

    # Keeps the node's shared files in place until they have been measured.
    member = package.StreamingDataset(local=folder, **OPTIONS)
    ranks = start_all(rank, [(n,) for n in range(RANKS)])
    to_first, total, grown = zip(*[results.get() for _ in range(RANKS * WORKERS)], strict=True)
    for process in ranks:
        process.join()
    files = [path for path in Path(tempfile.gettempdir()).rglob("*") if path.is_file()]
    shared_mb = sum(map(os.path.getsize, files)) / 1e6
    del member
    most_mb = max(map(sum, zip(*grown, strict=True)))
    return sum(to_first), sum(total) / (RANKS * WORKERS * SAMPLES_EACH), most_mb + shared_mb


def run(setup):
    import workloads

    folders = {power: workloads.linked_shards(setup.data, 10**power) for power in (8, 9, 10)}

    def row(label, library, power, resume_at=0, **options):
        runs = 3 if power == 9 else 1
        results = [
            setup.measure(library, first_sample, folders[power], resume_at, options)
            for _ in range(runs)
        ]
        seconds, megabytes, first_id = sorted(results)[runs // 2]
        return [label, library, f"{seconds:.2f}", f"{megabytes:,.0f}", str(first_id)]

    rows = [
        *(row("10^8 samples", library, 8) for library in ["upstream", "ours"]),
        *(row("10^9 samples", library, 9) for library in ["neprr", "ours"]),
        *(row("10^9, resuming at 90%", library, 9, 9 * 10**8) for library in ["neprr", "ours"]),
        row("10^10 samples", "ours", 10),
        row("10^8, half of them sampled", "ours", 8, epoch_size=5 * 10**7),
    ]
    table(__doc__, ["", "library", "seconds", "MB", "first id"], rows)

    to_first, per_sample, megabytes = setup.measure("ours", node, folders[9])
    stall = setup.measure("ours", boundary, folders[9], 10**9)
    rows = [
        ["64 workers: CPU seconds to their first samples, in all", f"{to_first:.1f}"],
        ["64 workers: CPU microseconds for each sample delivered", f"{per_sample * 1e6:.2f}"],
        ["64 workers: MB for ordering, in all", f"{megabytes:,.0f}"],
        ["one process: seconds from one epoch to the next", f"{stall:.3f}"],
    ]
    table("Ours, at 10^9 samples.", ["", "measured"], rows)

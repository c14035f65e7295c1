"""What hashes by default cost, beside `hashes=[]`."""

import os
import tempfile
import time
from contextlib import ExitStack
from statistics import median

import bench_write
from bench_cache import loopback_s3, url_of
from harness import in_turns, load, table


def local_epochs(library, folder, how):
    """The seconds of a run's first epoch and of its second, from the page cache."""
    package = load(library)
    while True:
        dataset = package.StreamingDataset(local=folder, batch_size=32, shuffle=True)
        seconds = []
        for _ in range(2):
            start = time.perf_counter()
            for _ in dataset.batches() if how == "batches" else dataset:
                pass
            seconds.append(time.perf_counter() - start)
        yield seconds


def cold_epochs(library, url):
    """The seconds from opening to the first batch, and to the epoch's end."""
    package = load(library)
    while True:
        with tempfile.TemporaryDirectory() as cache:
            os.sync()
            start = time.perf_counter()
            dataset = package.StreamingDataset(remote=url, local=cache, batch_size=32, shuffle=True)
            seconds = [time.perf_counter() - start for _ in dataset.batches()]
        yield seconds[0], seconds[-1]


def writes(library, name, root, hashes):
    for turn in bench_write.passes(library, name, root, hashes):
        yield [1 / turn["rate"]]


def run(setup):
    import workloads

    def compare(names, turns, function, arguments_for):
        with ExitStack() as running:
            entrants = {
                kind: running.enter_context(setup.entrant("ours", function, *arguments))
                for kind, arguments in arguments_for.items()
            }
            results = in_turns(entrants, turns + 1)
        for at, name in enumerate(names):
            pairs = zip(results["without"][1:], results["with"][1:], strict=True)
            rows.append([name, f"{median(plain[at] / own[at] for plain, own in pairs):.0%}"])

    def data(compression=None):
        hashed = workloads.dataset(setup.data, "tokens", compression)
        return {"without": workloads.without_hashes(hashed), "with": hashed}

    rows = []
    for name in workloads.COMPARED:
        both = {"without": (name, setup.data, []), "with": (name, setup.data, None)}
        compare([f"writing {name}"], 7, writes, both)
    for how, name in ("batches", "`batches()`"), ("samples", "samples"):
        folders = {kind: (workloads.forget_pages(it), how) for kind, it in data().items()}
        compare([f"{name}, first epoch", f"{name}, second epoch"], 7, local_epochs, folders)
    with loopback_s3(setup):
        for compression in [None, "zstd"]:
            urls = {kind: [url_of(it)] for kind, it in data(compression).items()}
            names = [
                f"{it} from S3, {compression or 'raw'}" for it in ["first batch", "cold epoch"]
            ]
            compare(names, 5, cold_epochs, urls)
    table(__doc__, ["", "speed, of that without hashes"], rows)

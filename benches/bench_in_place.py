"""A shuffled epoch of 400,000 rows of 1 KB, from 8 Parquet files, in rows for each CPU-second."""

import os
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice
from pathlib import Path
from statistics import median

from harness import in_turns, load, table, touch_free_memory

ROWS = 400_000

#: A slower epoch is cut short, and then timed from its first row.
CPU_SECONDS = 3


def ours(folder, cache, **options):
    return load("ours").StreamingDataset(local=cache, shuffle=True, batch_size=32, **options)


def in_place(folder, cache):
    return ours(folder, cache, remote=folder / "parquet", format="parquet")


def joined(folder, cache):
    stream = load("ours").Stream
    streams = [stream(local=folder / "text", join=[stream(local=folder / "vectors")], on="id")]
    return ours(folder, None, streams=streams)


def hugging_face(folder, cache):
    import datasets

    files = sorted(map(str, folder.glob("parquet/*.parquet")))
    options = {"split": "train", "streaming": True, "cache_dir": cache}
    rows = datasets.load_dataset("parquet", data_files=files, **options)
    # Its best settings. After a `map`, it shuffles Python's rows and not tables of one row, which
    # is six times faster. Filling the buffer from several files is several times slower.
    rows = rows.map(lambda batch: batch, batched=True)
    return rows.shuffle(0, buffer_size=10_000, max_buffer_input_shards=1)


def litdata(folder, cache):
    import litdata
    from litdata.streaming.item_loader import ParquetLoader

    # Its best setting for a shuffle. It keeps its index beside the files, so it has links to them.
    loader = ParquetLoader(low_memory=False)
    return litdata.StreamingDataset(str(folder / "litdata"), item_loader=loader, shuffle=True)


def zephon(folder, cache):
    from zephon import Pipeline
    from zephon.io import Dataset
    from zephon.work import StaticMixtureWorkSource

    corpus = Dataset.from_path("text", str(folder / "parquet"), fmt="parquet")
    options = {"shuffle_within_shard": True, "stop_after_passes": None}
    pipeline = Pipeline(StaticMixtureWorkSource([corpus], {"text": 1.0}, 1024, **options))
    # Without this cache, it decodes a row group for each few rows.
    row_groups = {"parquet": {"rg_cache": {"enabled": True, "root": cache}}}
    return islice(pipeline.options(runner="inline", io_options=row_groups), ROWS)


def to_pylist(folder, cache):
    import pyarrow.parquet

    for path in sorted(folder.glob("parquet/*.parquet")):
        for batch in pyarrow.parquet.ParquetFile(path).iter_batches(1024, use_threads=False):
            yield from batch.to_pylist()


#: Each one's way to open the rows, and whether it keeps its cache from one epoch to the next.
READERS = {
    "in place, first epoch": (in_place, False),
    "Hugging Face `datasets`, streaming": (hugging_face, True),
    "litdata's Parquet reader": (litdata, True),
    "Zephon": (zephon, True),
    "pyarrow's `to_pylist`, in file order": (to_pylist, True),
    "in place, later epochs": (in_place, True),
    "the same rows as MDS": (lambda folder, _: ours(folder, folder / "text"), True),
    "joined to 384 floats, with `on`": (joined, True),
    "the same columns stored together": (lambda folder, _: ours(folder, folder / "together"), True),
}


def rate_of(open_rows):
    opened_at = time.process_time()
    # `islice` calls `iter` each time, at which litdata would begin its epoch again.
    rows = chain(open_rows())
    next(rows)
    first_at, count = time.process_time(), 1
    while more := sum(1 for _ in islice(rows, 1000)):
        count += more
        if time.process_time() - first_at > CPU_SECONDS:
            return count / (time.process_time() - first_at)
    assert count == ROWS
    return ROWS / (time.process_time() - opened_at)


def epochs(_, name, folder):
    for packages in ["peers", "trl"]:
        sys.path.append(os.path.join(os.environ["MDS_TEST_PACKAGES"], packages))
    opener, keeps_cache = READERS[name]
    with tempfile.TemporaryDirectory() as scratch:
        cache = os.path.join(scratch, "cache")
        while True:
            touch_free_memory()
            yield rate_of(partial(opener, Path(folder), cache))
            if not keeps_cache:
                shutil.rmtree(cache)


def first_batch(_, url, columns):
    package = load("ours")
    # The harness removes it, once no thread fetches into it any more.
    cache = tempfile.mkdtemp()
    start = time.perf_counter()
    options = {"format": "parquet", "shuffle": True, "batch_size": 32, "columns": columns}
    batches = package.StreamingDataset(remote=url, local=cache, **options).batches()
    next(batches)
    seconds = time.perf_counter() - start
    for _ in batches if columns else []:
        pass
    return seconds


def prepare(root):
    import numpy as np
    import pyarrow.parquet

    import workloads

    folder = root / "in-place"
    if (folder / "ready").exists():
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    rows = pyarrow.Table.from_pylist([*workloads.text_samples()])
    for name, files in [("parquet", 8), ("many", 2000)]:
        (folder / name).mkdir(parents=True)
        for number in range(files):
            own = rows.slice(number * ROWS // files, ROWS // files)
            pyarrow.parquet.write_table(
                own, folder / name / f"{number:04}.parquet", row_group_size=10_000
            )
    shutil.copytree(folder / "parquet", folder / "litdata", copy_function=os.link)
    vector = np.zeros(384, np.float32)
    encodings = {"id": "int", "text": "str", "vector": "ndarray:float32:384"}
    for name, left_out in [("text", "vector"), ("vectors", "text"), ("together", None)]:
        columns = {column: encoding for column, encoding in encodings.items() if column != left_out}
        with workloads.writer(out=folder / name, columns=columns) as out:
            for sample in workloads.text_samples():
                out.write({**sample, "vector": vector})
    sys.path.append(os.path.join(os.environ["MDS_TEST_PACKAGES"], "peers"))
    import litdata

    litdata.index_parquet_dataset(str(folder / "litdata"))
    (folder / "ready").touch()
    return folder


def run(setup):
    import pyarrow.parquet

    import workloads
    from servers import keep_to_loopback
    from servers.web import Bucket, Server

    keep_to_loopback(os.environ, setup.data / "nothing")
    os.environ |= {"HF_HUB_OFFLINE": "1", "LITDATA_DISABLE_VERSION_CHECK": "1"}
    folder = prepare(setup.data)
    for name in ["text", "vectors", "together"]:
        workloads.read_through(workloads.forget_pages(folder / name))
    with ExitStack() as stack:
        entrants = {
            name: stack.enter_context(setup.entrant("ours", epochs, name, folder))
            for name in READERS
        }
        # The first turn warms each of them up.
        rates = {name: median(own[1:]) for name, own in in_turns(entrants, 4).items()}
    first = rates["in place, first epoch"]
    rows = [[name, f"{rate:,.0f}", f"{first / rate:.2f}"] for name, rate in rates.items()]
    table(__doc__, ["reader", "rows", "our first epoch over it"], rows)

    with Server(setup.data, Bucket, delay=0.03, rate=90e6) as server:
        keys = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
        os.environ |= {**keys, "S3_ENDPOINT_URL": server.url}
        seconds = [setup.measure("ours", first_batch, "s3://in-place/many", None) for _ in range(3)]
        server.sent.clear()
        setup.measure("ours", first_batch, "s3://in-place/parquet", ["id"])
    footers = map(pyarrow.parquet.read_metadata, folder.glob("parquet/*.parquet"))
    groups = [footer.row_group(at) for footer in footers for at in range(footer.num_row_groups)]
    column = sum(group.column(0).total_compressed_size for group in groups)
    rows = [
        ["seconds to the first batch of 2,000 files, without an index", f"{median(seconds):.2f}"],
        [
            "bytes fetched for the column `id`, over its own",
            f"{sum(server.sent.values()) / column:.2f}",
        ],
    ]
    table("From the loopback S3", ["what", "measured"], rows)

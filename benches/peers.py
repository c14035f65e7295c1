"""Each library's way to read a workload shuffled.

An opener gives several data sets, one for each setting worth trying. With `is_subclassed`, each
sample passes through a method of the user's, as it does in nearly every real program.
"""

import random
from functools import partial
from pathlib import Path

from torch.utils.data import IterableDataset, get_worker_info

from harness import load
from stores import UNPACK

BATCH = 32


def subclassed(base, is_subclassed):
    class Own(base):
        def __getitem__(self, at):
            return super().__getitem__(at)

    return Own if is_subclassed else base


def open_mds(library, predownloads, folder, _, is_subclassed):
    kind = subclassed(load(library).StreamingDataset, is_subclassed)
    for predownload in predownloads:
        yield kind(local=folder, batch_size=BATCH, shuffle=True, predownload=predownload)


class Shuffled(IterableDataset):
    """Anything with an index, in random order, shared among a DataLoader's workers."""

    def __init__(self, get, count):
        self.get, self.order = get, random.Random(0).sample(range(count), count)

    def __iter__(self):
        info = get_worker_info()
        return map(self.get, self.order[info.id :: info.num_workers] if info else self.order)


def open_by_index(folder, name, is_subclassed):
    for dataset in open_mds("upstream", [None], folder, name, is_subclassed):
        yield Shuffled(dataset.__getitem__, dataset.size)


def open_litdata(folder, name, is_subclassed):
    from litdata import StreamingDataset, TokensLoader

    kind = subclassed(StreamingDataset, is_subclassed)
    for batch_decode in ["auto", False]:
        yield kind(f"{folder}/samples", shuffle=True, batch_decode=batch_decode)
    if name == "tokens":
        yield kind(f"{folder}/blocks", shuffle=True, item_loader=TokensLoader(2048))


def open_webdataset(folder, name, _):
    import webdataset

    shards = sorted(map(str, Path(folder).iterdir()))
    samples = webdataset.WebDataset(shards, shardshuffle=100).shuffle(1000)
    yield samples.map(lambda it: UNPACK[name](it["bin"]))


def open_grain(folder, name, is_subclassed):
    import grain

    source = grain.sources.ArrayRecordDataSource(f"{folder}/records")
    samples = grain.MapDataset.source(source).map(UNPACK[name])
    yield Shuffled(samples.__getitem__, len(samples))
    for threads in [] if is_subclassed else [0, 2]:
        options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=250 * threads)
        yield samples.shuffle(seed=0).to_iter_dataset(options)


def open_memory(folder, name, _):
    """No library: each sample is only copied out of a list."""
    dataset = load("ours").StreamingDataset(local=folder, batch_size=1)
    if name == "tokens":
        arrays = [it["tokens"] for it in dataset]
        yield Shuffled(lambda at: {"tokens": arrays[at].copy()}, len(arrays))
    elif name == "text":
        texts = [it["text"].encode() for it in dataset]
        yield Shuffled(lambda at: {"id": at, "text": texts[at].decode()}, len(texts))
    else:
        images = [memoryview(it["image"]) for it in dataset]
        yield Shuffled(lambda at: {"image": bytes(images[at]), "label": at}, len(images))


OPENERS = {
    "upstream": partial(open_mds, "upstream", [None, 32, 100_000]),
    "by index": open_by_index,
    "neprr": partial(open_mds, "neprr", [None, 100_000]),
    "litdata": open_litdata,
    "webdataset": open_webdataset,
    "grain": open_grain,
    "ours": partial(open_mds, "ours", [None]),
    "memory": open_memory,
}

"""A workload in each peer's own format. Each copy is made once, and then kept."""

import io
import os
import shutil
import sys
import tarfile
from itertools import islice
from pathlib import Path

import numpy as np

sys.path.append(os.path.join(os.environ["MDS_TEST_PACKAGES"], "peers"))
os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"


def pack(sample):
    """The cheapest layout that a library of plain records allows."""
    if "tokens" in sample:
        return sample["tokens"].tobytes()
    number = sample.get("id", sample.get("label"))
    data = sample.get("image") or sample["text"].encode()
    return data if number is None else number.to_bytes(8, "little") + data


UNPACK = {
    "text": lambda it: {"id": int.from_bytes(it[:8], "little"), "text": it[8:].decode()},
    "tokens": lambda it: {"tokens": np.frombuffer(it, np.int32)},
    "images": lambda it: {"image": it[8:], "label": int.from_bytes(it[:8], "little")},
}


def write_litdata(folder, samples):
    from litdata.streaming import Cache, TokensLoader

    def write(part, items, **options):
        (folder / part).mkdir()
        cache = Cache(str(folder / part), chunk_bytes="64MB", **options)
        for number, item in enumerate(items):
            cache[number] = item
        cache.done()
        cache.merge()

    write("samples", samples)
    if "tokens" in samples[0]:
        write("blocks", (it["tokens"] for it in samples), item_loader=TokensLoader())


def write_webdataset(folder, samples):
    import webdataset

    with webdataset.ShardWriter(f"{folder}/%05d.tar", maxsize=1 << 26, verbose=0) as out:
        for number, sample in enumerate(samples):
            out.write({"__key__": str(number), "bin": pack(sample)})


def write_grain(folder, samples):
    from array_record.python.array_record_module import ArrayRecordWriter

    out = ArrayRecordWriter(str(folder / "records"), "group_size:1,uncompressed")
    for sample in samples:
        out.write(pack(sample))
    out.close()


def write_energon(folder, samples):
    """What `energon prepare` makes of tar files. DALI reads them too."""
    from megatron.energon.flavors import BaseWebdatasetFactory

    names, numbered = [], enumerate(samples)
    while shard := list(islice(numbered, -(-len(samples) // 8))):
        names.append(f"{len(names):05}.tar")
        with tarfile.open(folder / names[-1], "w") as tar:
            for number, sample in shard:
                member, data = tarfile.TarInfo(f"{number}.bin"), pack(sample)
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
    BaseWebdatasetFactory.prepare_dataset(
        folder, names, split_parts_ratio=[("train", 1.0)], workers=1
    )
    (folder / ".nv-meta/dataset.yaml").write_text(
        "__module__: megatron.energon\n__class__: CrudeWebdataset\n"
    )


def write_arrow(folder, samples):
    import datasets

    datasets.disable_progress_bars()
    columns = {name: [sample[name] for sample in samples] for name in samples[0]}
    datasets.Dataset.from_dict(columns).save_to_disk(folder)


def write_flat(folder, samples):
    with open(folder / "records", "wb") as file:
        sizes = [file.write(pack(sample)) for sample in samples]
    np.save(folder / "offsets.npy", np.cumsum([0, *sizes]))


class Flat:
    """One memory-mapped file of records, for libraries that take any source with an index."""

    def __init__(self, folder):
        self.data = np.asarray(np.memmap(f"{folder}/records", mode="r"))
        self.offsets = np.load(f"{folder}/offsets.npy").tolist()

    def __len__(self):
        return len(self.offsets) - 1

    def __getitem__(self, at):
        return self.data[self.offsets[at] : self.offsets[at + 1]].tobytes()

    def token_rows(self):
        return self.data.view(np.int32).reshape(len(self), -1)


def write(_, kind, source, folder):
    from mds_streaming import StreamingDataset

    partial = Path(f"{folder}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    globals()[f"write_{kind}"](partial, list(StreamingDataset(local=source, batch_size=1)))
    partial.rename(folder)


def stored(setup, kind: str, source: Path) -> Path:
    """The MDS data set in `source`, as the `write_` function of that kind stores it."""
    if kind == "mds":
        return source
    folder = source.with_name(f"{source.name}-{kind}")
    if not folder.exists():
        setup.measure("ours", write, kind, source, folder)
    return folder

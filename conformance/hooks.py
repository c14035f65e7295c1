"""Subclasses as upstream's users write them. Each function runs on either library."""

import json
import os
from importlib import import_module
from itertools import islice
from pathlib import Path

import numpy as np


def base(library, path):
    return import_module(f"{library.__name__}.base.{path}")


def reordering(library, hook):
    class Resampling(library.StreamingDataset):
        def resample_streams(self, epoch, stream_id=None):
            units, ids = super().resample_streams(epoch, stream_id)
            return units, ids - ids % 2

    class Reversing(library.StreamingDataset):
        def _get_work(self, epoch, sample_in_epoch):
            worker = self._parallel_worker_world.worker_of_rank
            ids = super()._get_work(epoch, sample_in_epoch)
            return np.where(ids < 0, -1, self.num_samples - 1 - ids // (1 + worker))

    class Registered(library.StreamingDataset):
        def __init__(self, **options):
            super().__init__(**options)
            batching = base(library, "batching")
            batching.batching_methods["sorted"] = lambda *arguments: np.sort(
                batching.generate_work_random_batching(*arguments), axis=-1
            )
            self.batching_method = "sorted"

    return {"resample_streams": Resampling, "_get_work": Reversing, "registered": Registered}[hook]


def train_reordered(library, hook, streams, options):
    """An epoch's batches, and those of a resume in its middle and of the epoch after."""

    def open_loader(name):
        own = [
            library.Stream(**stream | {"local": f"{stream['local']}-{name}"}) for stream in streams
        ]
        dataset = reordering(library, hook)(streams=own, batch_size=4, **options)
        return library.StreamingDataLoader(dataset, batch_size=4, num_workers=2)

    stopped = open_loader("stopped")
    seen = [batch["id"].tolist() for batch in islice(stopped, 6)]
    resumed = open_loader("resumed")
    resumed.load_state_dict(stopped.state_dict())
    return seen + [batch["id"].tolist() for _ in range(2) for batch in resumed]


def read_scrambled(library, hook, remote, local):
    """Reads a remote whose compressed files are stored backwards. Also gives the bytes found."""
    found = []

    def decompress(stream, zip_info, zip_filename, raw_filename, compression):
        Path(zip_filename).write_bytes(Path(zip_filename).read_bytes()[::-1])
        library.Stream._decompress_shard_part(
            stream, zip_info, zip_filename, raw_filename, compression
        )

    def prepare(stream, raw_info, zip_info=None, compression=None):
        raw_filename = os.path.join(stream.local, raw_info.basename)
        if not os.path.exists(raw_filename):
            decompress(
                stream,
                zip_info,
                stream._download_file(zip_info.basename),
                raw_filename,
                compression,
            )
        return raw_info.bytes

    def set_up_local(stream, shards, cache_usage_per_shard):
        library.Stream.set_up_local(stream, shards, cache_usage_per_shard)
        found.append(cache_usage_per_shard.tolist())

    override = {"_decompress_shard_part": decompress, "_prepare_shard_part": prepare}[hook]
    kind = type("Scrambled", (library.Stream,), {hook: override, "set_up_local": set_up_local})
    samples = list(
        library.StreamingDataset(streams=[kind(remote=remote, local=local)], batch_size=1)
    )
    library.StreamingDataset(streams=[kind(remote=remote, local=f"{local}/../{Path(local).name}")])
    return samples, found


def own_format(library, is_split, out, local):
    """Writes and reads a format whose shards are JSON lists, or have their lengths apart."""
    writers = base(library, "format.base.writer")
    readers = base(library, "format.base.reader")

    class Writer(writers.SplitWriter if is_split else writers.JointWriter):
        format = "list"

        def encode_sample(self, sample):
            return json.dumps(sample).encode()

        def encode_joint_shard(self):
            return b"[" + b",".join(self.new_samples) + b"]"

        def encode_split_shard(self):
            return self.encode_joint_shard(), bytes([len(self.new_samples)])

    class Reader(readers.SplitReader if is_split else readers.JointReader):
        @classmethod
        def from_json(cls, dirname, split, entry):
            files = {
                name: readers.FileInfo(**file)
                for name, file in entry.items()
                if "_data" in name or "_meta" in name
            }
            others = {
                name: entry[name] for name in ["compression", "hashes", "samples", "size_limit"]
            }
            return cls(dirname, split, **files, **others)

        def get_sample_data(self, index):
            return json.loads(Path(self.dirname, self.raw_data.basename).read_text())[index]

        def decode_sample(self, data):
            return data

    with Writer(out=out, size_limit=100, compression="snappy", hashes=["sha1"]) as writer:
        for number in range(40):
            writer.write({"id": number})
    registered = base(library, "format")._readers
    registered["list"] = Reader
    try:
        samples = list(
            library.StreamingDataset(remote=out, local=local, batch_size=1, shuffle=True)
        )
    finally:
        del registered["list"]
    raw_files = {path.name: path.read_bytes() for path in Path(local).glob("shard.*")}
    return samples, raw_files, isinstance(writer, writers.Writer)

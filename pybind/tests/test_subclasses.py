"""What programs reach for beside iteration: streams of their own, readers, and attributes."""

import os
import pickle
import shutil
from pathlib import Path

import pytest
from botocore.exceptions import ClientError
from torch.utils.data import DataLoader

from mds_streaming import LocalDataset, MDSWriter, Stream, StreamingDataset
from mds_streaming.base.compression import decompress
from mds_streaming.base.format import MDSReader
from mds_streaming.base.registry_utils import save_registry
from mds_streaming.base.stream import streams_registry
from support import ALL, COLUMNS, batch_ids, files, ids, sample, write_numbers


class EvenShards(Stream):
    def get_shards(self, world, allow_unsafe_types):
        return super().get_shards(world, allow_unsafe_types)[::2]


class Reversing(Stream):
    """Its remote holds each file backwards."""

    def _download_file(self, from_basename, to_basename=None):
        path = Path(super()._download_file(from_basename, to_basename))
        path.write_bytes(path.read_bytes()[::-1])
        return str(path)


class Logging(Stream):
    def prepare_shard(self, shard):
        Path(self.local).with_name(shard.raw_data.basename).touch()
        return super().prepare_shard(shard)


def test_a_stream_may_choose_its_shards(numbers, cache):
    dataset = StreamingDataset(streams=[EvenShards(remote=numbers, local=cache)], batch_size=1)
    expected = [it["id"] for shard in LocalDataset(numbers).shards[::2] for it in shard]
    assert ids(dataset) == ids(pickle.loads(pickle.dumps(dataset))) == expected
    assert len(files(cache)) == 1 + 4


@pytest.mark.parametrize("kind", [Reversing, Logging])
def test_a_stream_may_fetch_in_its_own_way(tmp_path, cache, kind):
    remote = write_numbers(tmp_path / "remote", compression="zstd", hashes=["sha1"])
    for path in Path(remote).iterdir() if kind is Reversing else []:
        path.write_bytes(path.read_bytes()[::-1])
    streams = [kind(remote=remote, local=cache, validate_hash="sha1")]
    dataset = StreamingDataset(streams=streams, batch_size=5, cache_limit=8000)
    assert sorted(batch_ids(DataLoader(dataset, 5, num_workers=2))) == ALL
    assert sum(map(len, files(cache).values())) <= 8000
    assert len(list(tmp_path.glob("shard.*"))) == (8 if kind is Logging else 0)
    with pytest.raises(NotImplementedError, match="needs a `remote`"):
        StreamingDataset(streams=[kind(local=cache)])


class Unscrambling(Stream):
    def _decompress_shard_part(self, zip_info, zip_filename, raw_filename, compression):
        raw = decompress(compression, Path(zip_filename).read_bytes()[::-1])
        Path(raw_filename).write_bytes(raw)


@pytest.mark.parametrize("places", [["local"], ["local", "remote"]])
def test_a_stream_may_decompress_the_only_copy_in_its_own_way(tmp_path, places):
    folder = Path(write_numbers(tmp_path / "data", compression="zstd"))
    for path in folder.glob("*.zstd"):
        path.write_bytes(path.read_bytes()[::-1])
    before = files(folder)
    dataset = StreamingDataset(
        streams=[Unscrambling(**dict.fromkeys(places, folder))], batch_size=5
    )
    assert files(folder) == before
    assert ids(pickle.loads(pickle.dumps(dataset))) == ALL
    for shard in range(dataset.num_shards):
        dataset.evict_shard(shard)
    assert files(folder) == before and ids(dataset) == ALL


def test_a_registered_stream_may_bring_its_own_readers(numbers, cache):
    class Scaling(MDSReader):
        def decode_sample(self, data):
            return super().decode_sample(data)["id"] * self.factor

    class Scaled(Stream):
        def __init__(self, factor, **options):
            super().__init__(**options)
            Scaling.factor = factor

        def get_shards(self, *args):
            found = super().get_shards(*args)
            return [Scaling.from_json(self.local, self.split, it.to_json()) for it in found]

    with save_registry():
        streams_registry.register("scaled", func=Scaled)
        options = {"stream_name": "scaled", "stream_config": {"factor": 3}, "batch_size": 1}
        dataset = StreamingDataset(remote=numbers, local=cache, **options)
    assert list(dataset) == [3 * number for number in ALL]
    assert "scaled" not in streams_registry


def test_a_hook_that_would_never_be_called_is_refused(tmp_path):
    class Encoding(MDSWriter):
        def encode_joint_shard(self): ...

    with pytest.raises(NotImplementedError, match="encode_joint_shard"):
        Encoding(out=tmp_path, columns=COLUMNS)


def test_shard_readers_and_the_spanner(tmp_path):
    write_numbers(tmp_path / "train", compression="gz")
    dataset = StreamingDataset(local=tmp_path, split="train")
    number, index = dataset.spanner[50]
    shard = pickle.loads(pickle.dumps(dataset.shards[number]))
    assert (shard.split, shard.compression, shard.column_names) == ("train", "gz", ["id", "text"])
    ((raw, zip),) = shard.file_pairs
    folder = Path(shard.dirname, shard.split)
    with pytest.raises(FileNotFoundError, match=raw.basename):
        shard[0]
    (folder / raw.basename).write_bytes(decompress("gz", (folder / zip.basename).read_bytes()))
    assert shard[index] == sample(50) and len(list(shard)) == shard.samples
    with pytest.raises(IndexError, match="is not present"):
        shard[shard.samples]


def test_open_settings_read_as_their_defaults_once_the_order_has_begun(numbers):
    dataset = StreamingDataset(local=numbers, batch_size=1, shuffle_algo="py1s")
    assert (dataset.num_canonical_nodes, dataset.shuffle_block_size) == (None, None)
    next(iter(dataset))
    assert (dataset.num_canonical_nodes, dataset.shuffle_block_size) == (64, 1 << 18)


def test_a_writers_shards_can_be_cut_by_hand_and_moved_away(tmp_path):
    with MDSWriter(out=tmp_path / "part", columns=COLUMNS) as writer:
        for number in range(5):
            writer.write(sample(number))
            if number == 1:
                writer.flush_shard()
    assert [entry["samples"] for entry in writer.shards] == [2, 3]
    for name in os.listdir(tmp_path / "part"):
        shutil.move(tmp_path / "part" / name, tmp_path)
    os.rmdir(tmp_path / "part")
    assert ids(LocalDataset(tmp_path)[:]) == ALL[:5]


def test_s3_errors_are_botocores_too_even_from_a_worker(s3_on_moto, numbers, cache):
    s3_on_moto.add("index.json", files(numbers)["index.json"])
    dataset = StreamingDataset(remote=s3_on_moto.url, local=cache, batch_size=1)
    with pytest.raises(ClientError) as raised:
        dataset[0]
    assert raised.value.response["Error"]["Code"] == "404"
    with pytest.raises(FileNotFoundError, match=r"shard.00000.mds"):
        list(DataLoader(dataset, num_workers=1))

"""Opening, indexing and iterating, in one process."""

import json
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from mds_streaming import MDSWriter, Stream, StreamingDataset
from mds_streaming.encodings import Encoding, Str, _encodings
from support import ALL, files, ids, result_of, sample, start_light, write_numbers


def open_local(folder, **options):
    return StreamingDataset(local=folder, **{"batch_size": 1, **options})


def edit_index(folder, change):
    path = Path(folder, "index.json")
    index = json.loads(path.read_text())
    change(index["shards"])
    path.write_text(json.dumps(index))


def test_indexing(numbers):
    dataset = open_local(numbers)
    assert (len(dataset), dataset.size, dataset.num_samples) == (100, 100, 100)
    assert ids([dataset[0], dataset[-1], dataset[np.int32(17)]]) == [0, 99, 17]
    assert ids(dataset[95:200:2] + dataset[[3, -2]] + dataset[np.array([8])]) == [
        95,
        97,
        99,
        3,
        98,
        8,
    ]
    for index in [100, -101, 2**70]:
        with pytest.raises(IndexError, match="Invalid sample index"):
            dataset[index]


def test_indexing_from_many_threads(numbers, tmp_path):
    dataset = StreamingDataset(remote=numbers, local=tmp_path / "cache")
    with ThreadPoolExecutor(8) as pool:
        assert ids(pool.map(dataset.__getitem__, ALL * 20)) == ALL * 20


def test_each_epoch_has_all_samples_in_an_order_of_its_own(numbers):
    dataset = open_local(numbers, shuffle=True)
    epochs = [ids(dataset) for _ in range(3)]
    assert [sorted(epoch) for epoch in epochs] == [ALL] * 3
    assert len({tuple(epoch) for epoch in [*epochs, ALL]}) == 4


def test_arrays_are_writable_and_outlive_their_shard(tmp_path):
    with MDSWriter(out=tmp_path / "data", columns={"a": "ndarray:int64", "b": "uint8"}) as writer:
        writer.write({"a": np.arange(5), "b": 1})
    dataset = StreamingDataset(remote=tmp_path / "data", local=tmp_path / "cache")
    array = dataset[0]["a"]
    array += 1
    assert dataset[0]["a"].tolist() == [0, 1, 2, 3, 4]
    dataset.evict_shard(0)
    del dataset
    assert array.tolist() == [1, 2, 3, 4, 5] and array.flags.aligned and array.flags.owndata


def test_overrides_are_honoured(numbers):
    class ByItem(StreamingDataset):
        def get_item(self, sample_id):
            return super().get_item(sample_id)["id"] + super().get_item(0)["id"]

    class ByIndex(ByItem):
        def __getitem__(self, at):
            return -super().__getitem__(at)

    options = {"local": numbers, "batch_size": 4, "shuffle": True}
    order = ids(StreamingDataset(**options))
    assert list(ByItem(**options)) == order
    assert list(ByIndex(**options)) == [-number for number in order]

    patched = StreamingDataset(**options)
    patched.get_item = str
    assert list(patched) == [str(number) for number in order]
    with mock.patch.object(StreamingDataset, "get_item", lambda _, sample_id: sample_id):
        assert list(StreamingDataset(**options)) == order


def test_a_stop_iteration_in_an_override_does_not_end_the_epoch_silently(numbers):
    class Leaky(StreamingDataset):
        def get_item(self, sample_id):
            return next(iter([]))

    with pytest.raises(RuntimeError):
        list(Leaky(local=numbers, batch_size=1))


def test_users_codecs_are_used_even_over_built_in_names(numbers, tmp_path):
    class Shouting(Str):
        def decode(self, data):
            return super().decode(data).upper()

    class Pair(Encoding):
        size = 2

        def encode(self, obj):
            return bytearray(obj)

        def decode(self, data):
            return tuple(data)

    dataset = open_local(numbers)
    samples = iter(dataset)
    assert next(samples) == dataset[0] == sample(0)
    with mock.patch.dict(_encodings, {"str": Shouting, "pair": Pair}):
        assert next(samples)["text"] == dataset[1]["text"] == "SAMPLE 000001"
        with MDSWriter(out=tmp_path / "pairs", columns={"p": "pair"}) as writer:
            writer.write({"p": (1, 2)})
        assert open_local(tmp_path / "pairs")[0] == {"p": (1, 2)}
    assert next(samples) == sample(2)
    with pytest.raises(ValueError, match=r"Unsupported encoding: 'pair'.*shard.00000.mds"):
        open_local(tmp_path / "pairs")[0]


def test_shards_may_differ_in_columns_and_compression(tmp_path):
    write_numbers(tmp_path / "a", 2, compression="gz")
    with MDSWriter(out=tmp_path / "b", columns={"other": "float32"}) as writer:
        writer.write({"other": 0.5})
    shards = []
    for part in "aba":
        (shard,) = json.loads((tmp_path / part / "index.json").read_text())["shards"]
        for file in filter(None, [shard["raw_data"], shard["zip_data"]]):
            file["basename"] = f"{part}/{file['basename']}"
        shards.append(shard)
    (tmp_path / "index.json").write_text(json.dumps({"shards": shards, "version": 2}))
    dataset = StreamingDataset(remote=tmp_path, local=tmp_path / "cache", batch_size=1)
    assert list(dataset) == [sample(0), sample(1), {"other": 0.5}, sample(0), sample(1)]


def test_splits_and_a_change_of_directory(tmp_path, monkeypatch):
    write_numbers(tmp_path / "remote" / "val", 30)
    monkeypatch.chdir(tmp_path)
    dataset = StreamingDataset(remote="remote", local="cache", split="val", batch_size=1)
    monkeypatch.chdir("/")
    assert ids(pickle.loads(pickle.dumps(dataset))) == ids(dataset) == ALL[:30]
    assert files(tmp_path / "cache" / "val") == files(tmp_path / "remote" / "val")


def test_a_stream_can_serve_a_second_data_set(numbers, tmp_path):
    streams = [Stream(local=numbers, repeat=2), Stream(local=write_numbers(tmp_path / "b", 50))]
    assert [StreamingDataset(streams=streams).epoch_size for _ in range(2)] == [250, 250]
    assert [(it.choose, it.repeat, it.proportion) for it in streams] == [
        (200, 2, 0.8),
        (50, 1, 0.2),
    ]
    streams[1].choose = 10
    assert StreamingDataset(streams=streams).epoch_size == 210


def test_pickles_need_permission(tmp_path):
    with MDSWriter(out=tmp_path, columns={"a": "pkl"}) as writer:
        writer.write({"a": {1}})
    with pytest.raises(ValueError, match="contains an unsafe type"):
        open_local(tmp_path)
    assert open_local(tmp_path, allow_unsafe_types=True)[0] == {"a": {1}}


@pytest.mark.parametrize("name", ["../outside", "/etc/passwd", "a/../../b"])
def test_a_shard_name_cannot_leave_its_folder(numbers, name):
    edit_index(numbers, lambda shards: shards[2]["raw_data"].update(basename=name))
    with pytest.raises(ValueError, match=r"index.json: shard 2: .* leaves the data set's folder"):
        open_local(numbers)


def test_a_broken_index_is_named(numbers, tmp_path):
    with pytest.raises(RuntimeError, match=r"No `remote` provided.*nowhere/index.json"):
        open_local(tmp_path / "nowhere")
    with pytest.raises(FileNotFoundError, match=r"nowhere/index.json"):
        StreamingDataset(remote=tmp_path / "nowhere", local=tmp_path / "cache")
    edit_index(numbers, list.clear)
    with pytest.raises(RuntimeError, match="Stream contains no samples"):
        open_local(numbers)
    os.truncate(Path(numbers, "index.json"), 9)
    with pytest.raises(json.JSONDecodeError, match=r"numbers/index.json is empty or corrupted"):
        open_local(numbers)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-7], "it is truncated"),
        (lambda data: data + b"x", "it is longer"),
        (lambda data: data[:8] + bytes(4) + data[12:], "offset 1 runs backwards"),
        (
            lambda data: data[:-1] + b"\xff",
            r'sample \d+: column "text" \(str\): the text is not UTF-8',
        ),
        (lambda data: data[:-25] + b"\x01" + data[-24:], r"sample \d+: the sample has 25 bytes"),
    ],
)
def test_a_damaged_shard_is_named_and_left_alone(tmp_path, damage, cause):
    numbers = write_numbers(tmp_path / "numbers", hashes=[])
    path = Path(numbers, "shard.00001.mds")
    path.write_bytes(damage(path.read_bytes()))
    before = files(numbers)
    with pytest.raises(ValueError, match=f"shard.00001.mds: {cause}"):
        list(open_local(numbers))
    assert files(numbers) == before


@pytest.mark.parametrize("compression", ["br", "bz2", "gz", "snappy", "zstd"])
def test_a_damaged_compressed_shard_is_named(tmp_path, compression):
    write_numbers(tmp_path, compression=compression)
    path = tmp_path / f"shard.00001.mds.{compression}"
    path.write_bytes(b"\xee" * path.stat().st_size)
    with pytest.raises(ValueError, match=f"{path.name}: .*decompressed"):
        list(open_local(tmp_path))
    assert not (tmp_path / "shard.00001.mds").exists()


def test_a_missing_shard_is_named(numbers):
    Path(numbers, "shard.00003.mds").unlink()
    with pytest.raises(FileNotFoundError, match=r"shard.00003.mds"):
        list(open_local(numbers))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"streams": [Stream(local="x")]}, "but not both"),
        ({"batch_size": 0}, "`batch_size` must be a positive"),
        ({"batch_size": None}, "Please pass `batch_size`"),
        ({"shuffle_seed": -1}, "`shuffle_seed` must be a non-negative"),
        ({"shuffle_algo": "py3"}, "Invalid shuffle algorithm"),
        ({"batching_method": "mixed"}, "Invalid batching method"),
        ({"sampling_method": "even"}, "Invalid sampling method"),
        ({"partition_algo": "new"}, "Invalid partition algorithm"),
        ({"sampling_granularity": 0}, "`sampling_granularity` must be a positive"),
        ({"epoch_size": -5}, "`epoch_size` must be a non-negative"),
        ({"epoch_size": "1000t"}, "passes over shards"),
        ({"replication": 0}, "must be positive"),
        ({"replication": 2}, "World size must be divisible"),
        ({"download_timeout": 0}, "must be positive"),
        ({"validate_hash": "sha1"}, "does not match with those provided"),
        ({"evaluation": True, "epoch_size": 50}, "every sample once"),
        ({"evaluation": True, "batching_method": "per_stream"}, "every sample once"),
    ],
)
def test_bad_arguments_are_refused(numbers, options, cause):
    with pytest.raises(ValueError, match=cause):
        next(iter(open_local(numbers, **options)))


@pytest.mark.parametrize("variables", [{}, {"MDS_NO_MMAP": "1"}])
def test_reading_needs_no_torch_and_maps_shards_unless_told_not_to(numbers, variables):
    code = """
        dataset = StreamingDataset(local=sys.argv[1], batch_size=1)
        is_mapped = lambda: "shard.000" in open("/proc/self/maps").read()
        print(json.dumps([ids(dataset), any([is_mapped() for _ in dataset]), is_mapped()]))
    """
    assert result_of(start_light(code, numbers, env=variables)) == [ALL, not variables, False]


def test_the_memory_of_a_dropped_batch_serves_the_next(tmp_path):
    with MDSWriter(out=str(tmp_path), columns={"image": "bytes"}) as writer:
        for _ in range(32):
            writer.write({"image": bytes(140_000)})
    code = """
        from resource import RUSAGE_SELF, getrusage
        dataset = StreamingDataset(local=sys.argv[1], batch_size=32)
        def page_faults():
            before = getrusage(RUSAGE_SELF).ru_minflt
            assert len([dataset[at] for at in range(32)]) == 32
            return getrusage(RUSAGE_SELF).ru_minflt - before
        print(json.dumps([page_faults() for _ in range(10)]))
    """
    # A batch is over a thousand pages.
    assert min(result_of(start_light(code, tmp_path))) < 100

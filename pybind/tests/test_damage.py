"""Under default settings, an epoch never ends well with damage in it."""

import os
import shutil
import time
from functools import partial
from itertools import islice
from pathlib import Path

import pytest

from command import lines
from mds_streaming import (
    JSONWriter,
    LocalDataset,
    MDSWriter,
    Mixture,
    Pack,
    Stream,
    StreamingDataLoader,
    StreamingDataset,
    derive,
)
from support import result_of, start_light

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will", "ignore:Shuffle block size")

SAMPLES = 600


def write(out, letter="a", size=4000, writer=MDSWriter, size_limit=1_300_000, **options):
    """Shards that are large enough for ranges, and for being hashed on another thread."""
    columns = {"id": "int", "x": "str"}
    with writer(out=out, columns=columns, size_limit=size_limit, **options) as shards:
        for number in range(SAMPLES if size < 10_000 else 60):
            shards.write({"id": number, "x": letter * size})
    for path in Path(out).iterdir():
        os.utime(path, (time.time() - 3600,) * 2)
    return Path(out)


def flip(path, at=-9):
    """As a failing disk does it: the file keeps its size and its time."""
    before, data = path.stat(), bytearray(path.read_bytes())
    data[at] ^= 2
    with open(path, "r+b") as file:
        file.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def are_whole(samples):
    return [set(it["x"]) for it in samples] == [{"a"}] * SAMPLES


def exactly(batches, count=None):
    """As a trainer takes them, which never asks for the end."""
    return list(islice(batches, count or len(batches)))


PACKED = {"pack": Pack(4, column="id"), "transforms": {"id": lambda number: [number]}}
READERS = {
    "samples": lambda opened: exactly(opened(), SAMPLES),
    "batches": lambda opened: exactly(opened().batches()),
    "some steps": lambda opened: exactly(opened().batches(steps=2)),
    "lanes": lambda opened: exactly(opened().batches(**PACKED, steps=2, count=False)),
    "counted": lambda opened: exactly(opened().batches(**PACKED)),
    "mixture": lambda opened: exactly(opened(mixture=Mixture({0: [1]})).batches(**PACKED, steps=2)),
    "workers": lambda opened: exactly(
        StreamingDataLoader(opened(), 7, num_workers=2, worker_init_fn=int, drop_last=True)
    ),
    "by id": lambda opened: opened()[:100],
    "columns": lambda opened: exactly(opened().batches(columns=["id"])),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_damaged_original_is_an_error_that_names_it(tmp_path, reader):
    data = write(tmp_path / "data")
    flip(data / "shard.00000.mds")
    with pytest.raises(ValueError, match=r"data/shard\.00000\.mds: Checksum failure"):
        READERS[reader](partial(StreamingDataset, local=data, batch_size=7))


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"compression": "snappy"}, "shard.00001.mds.snappy"),
        ({"writer": JSONWriter}, "shard.00001.json"),
        ({"writer": JSONWriter}, "shard.00001.json.meta"),
        ({"hashes": ["sha1", "xxh64"]}, "shard.00001.mds"),
        ({"size_limit": 50_000}, "shard.00001.mds"),
    ],
)
def test_any_kind_of_file_is_checked(tmp_path, mds, options, name):
    data = write(tmp_path / "data", **options)
    flip(data / name, -3)
    for read in [
        lambda: list(StreamingDataset(local=data, batch_size=1)),
        lambda: LocalDataset(str(data))[:],
        lambda: derive(StreamingDataset(local=data), dict, out=tmp_path / "y", columns=COPIED),
    ]:
        with pytest.raises(ValueError, match=name):
            read()
    assert mds.run("export data --out out.jsonl") == 1 and name in mds.told


COPIED = {"id": "int", "x": "str"}


def test_a_joined_shard_is_checked_too(tmp_path):
    base = write(tmp_path / "base")
    with MDSWriter(out=tmp_path / "side", columns={"y": "bytes"}) as side:
        for _ in range(SAMPLES):
            side.write({"y": b"y" * 3000})
    flip(tmp_path / "side/shard.00000.mds")
    stream = Stream(local=base, join=[Stream(local=tmp_path / "side")])
    with pytest.raises(ValueError, match=r"side/shard\.00000\.mds: Checksum"):
        list(StreamingDataset(streams=[stream], batch_size=1))


@pytest.mark.parametrize("hashes", [None, ["sha512"], ["md5", "sha3_256"]])
def test_a_shard_from_a_bucket_is_checked_by_any_hash(served, open_served, hashes):
    flip(write(served.root, hashes=hashes) / "shard.00000.mds", 9000)
    with pytest.raises(ValueError, match=r"shard\.00000\.mds.*damaged at the remote"):
        exactly(open_served(), SAMPLES)


@pytest.mark.parametrize("cache_limit", [None, "5300kb"])
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_damaged_cached_file_is_fetched_again(
    served, open_served, cache, caplog, compression, cache_limit
):
    write(served.root, compression=compression)
    earlier = open_served()
    earlier.prepare_shard(1)
    flip(cache / "shard.00001.mds")
    assert are_whole(open_served(cache_limit=cache_limit))
    assert are_whole(LocalDataset(str(cache))[:])


@pytest.mark.parametrize("at", [9000, -20, -3])
def test_a_damaged_shard_of_a_corpus_is_converted_again(mds, cache, at):
    mds.put("corpus/a.jsonl", lines({"id": number, "x": "a" * 4000} for number in range(SAMPLES)))
    options = {"remote": mds.folder / "corpus", "local": cache, "format": "json", "batch_size": 1}
    assert are_whole(StreamingDataset(**options))
    [shard] = Path(cache).rglob("shard*")
    whole = shard.read_bytes()
    flip(shard, at)
    assert are_whole(StreamingDataset(**options)) and shard.read_bytes() == whole


def test_a_cached_file_that_has_served_damage_is_an_error_once(served, open_served, cache):
    write(served.root)
    list(open_served())
    flip(cache / "shard.00000.mds", 9000)
    dataset = open_served()
    with pytest.raises(ValueError, match=r"cache/shard\.00000\.mds: Checksum"):
        dataset[:100]
    assert are_whole(dataset[:])


@pytest.mark.parametrize("hashes", [None, []])
@pytest.mark.parametrize("is_cached", [False, True])
def test_a_file_that_changes_under_a_reader_is_an_error(tmp_path, hashes, is_cached):
    old, new = (write(tmp_path / it, it, hashes=hashes, size_limit=1 << 26) for it in "ab")
    local = tmp_path / "cache" if is_cached else old
    dataset = StreamingDataset(remote=old, local=local, batch_size=8)
    dataset.prepare_shard(0)
    samples = iter(dataset)
    next(samples)
    with open(local / "shard.00000.mds", "r+b") as file:
        file.write((new / "shard.00000.mds").read_bytes())
    with pytest.raises(ValueError, match=r"shard\.00000\.mds: (it was written to|Checksum)"):
        exactly(samples, SAMPLES - 1)


def test_a_slow_reader_hears_of_a_change_long_before_the_shards_end(tmp_path):
    data = write(tmp_path / "data", size_limit=1 << 26, hashes=[])
    samples = iter(StreamingDataset(local=data, batch_size=1))
    next(samples)
    os.utime(data / "shard.00000.mds")
    with pytest.raises(ValueError, match="written to while it was being read"):
        for _ in islice(samples, SAMPLES // 2):
            time.sleep(0.1)


def test_a_file_that_is_touched_or_replaced_by_a_rename_does_no_harm(tmp_path):
    old, new = (write(tmp_path / it, it, size_limit=1 << 26) for it in "ab")
    touched, replaced = (iter(StreamingDataset(local=old, batch_size=8)) for _ in range(2))
    first = [next(touched), next(replaced)]
    os.utime(old / "shard.00000.mds")
    assert are_whole([first[0], *touched])
    shutil.move(new / "shard.00000.mds", old / "shard.00000.mds")
    assert are_whole([first[1], *replaced])


def test_a_thin_reader_hashes_nothing(tmp_path):
    flip(write(tmp_path / "data") / "shard.00000.mds")
    flip(write(tmp_path / "large", size=100_000) / "shard.00000.mds")
    opened = partial(StreamingDataset, local=tmp_path / "data", batch_size=1)
    assert len(list(opened(subset=range(0, SAMPLES, 5)))) == SAMPLES // 5
    assert opened()[3]["id"] == 3
    assert len(list(opened(local=tmp_path / "large", columns=["id"]))) == 60
    with pytest.raises(ValueError, match="Checksum"):
        list(opened(local=tmp_path / "large", columns=["x"]))


def test_a_node_hashes_a_file_once_in_a_run(tmp_path):
    """Damage that leaves no other trace shows whether a file is hashed again."""
    data = write(tmp_path / "data")
    code = """
        dataset = StreamingDataset(local=sys.argv[1], batch_size=1)
        print("open", file=sys.stderr, flush=True)
        input()
        print(len(list(dataset)))
    """
    other_rank = start_light(code, data, stdin=-1)
    assert other_rank.stderr.readline() == "open\n"
    dataset = StreamingDataset(local=data, batch_size=1)
    assert are_whole(dataset)
    flip(data / "shard.00000.mds")
    print(file=other_rank.stdin, flush=True)
    assert result_of(other_rank) == len(list(dataset)) == SAMPLES
    with pytest.raises(ValueError, match="Checksum"):
        list(StreamingDataset(local=data, batch_size=1))

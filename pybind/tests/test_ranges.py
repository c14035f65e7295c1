"""Samples that come by range: by id, at a start, and from shards of which little is needed."""

import json
import random
import shutil
import threading
from itertools import islice

import pytest

from mds_streaming import MDSWriter, Pack, Stream, StreamingDataset
from support import files

SAMPLES, SAMPLE_BYTES = 1600, 16_000
PER_SHARD = 400


def blob(number, version=0):
    return random.Random(f"{number} {version}").randbytes(SAMPLE_BYTES)


def write(folder, count=SAMPLES, version=0, **options):
    options = {"size_limit": PER_SHARD * (SAMPLE_BYTES + 16) + 1000, **options}
    with MDSWriter(out=folder, columns={"id": "int", "blob": "bytes"}, **options) as writer:
        for number in range(count):
            writer.write({"id": number, "blob": blob(number, version)})
    return folder


def checked(samples):
    samples = list(samples)
    assert all(it["blob"] == blob(it["id"]) for it in samples)
    return [it["id"] for it in samples]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return write(tmp_path_factory.mktemp("plain") / "data", hashes=["xxh64"])


@pytest.fixture
def large(served, plain):
    """The server, with four shards of 6.4 MB."""
    shutil.copytree(plain, served.root)
    return served


def hold_back_whole_shards(server):
    """Until the event is set, only small ranges are served."""
    gate = threading.Event()

    def fault(asked):
        first, last = (asked.headers["Range"] or "0-").removeprefix("bytes=").split("-")
        is_large = asked.method == "GET" and (not last or int(last) - int(first) > 1_000_000)
        if asked.name.startswith("shard.") and is_large:
            gate.wait(60)

    server.fault = fault
    return gate


def test_one_sample_costs_a_few_small_requests(large, open_served, cache):
    dataset = open_served()
    assert checked([dataset[700], dataset[-1], dataset[0]]) == [700, SAMPLES - 1, 0]
    assert large.shard_bytes() < 3.1 * SAMPLE_BYTES and large.shard_gets().total() <= 8
    assert dataset.stats()["ranged_bytes"] >= 3 * SAMPLE_BYTES
    assert list(files(cache)) == ["index.json"]


def test_a_reader_that_keeps_coming_back_gets_the_shard(large, open_served, cache):
    dataset = open_served()
    assert checked(dataset[number] for number in range(PER_SHARD)) == [*range(PER_SHARD)]
    assert large.shard_gets().total() < 15 and "shard.00000.mds" in files(cache)


@pytest.mark.parametrize("command", ["cat {} --ids 700", "cat {} --range 700..701"])
def test_the_command_fetches_little(large, mds, command):
    assert json.loads(mds(command.format(large.url)))["id"] == 700
    assert large.shard_bytes() < 2 * SAMPLE_BYTES


def test_printing_all_gives_every_sample_once(large, mds):
    assert [row["id"] for row in mds.rows(f"{large.url} --columns id")] == [*range(SAMPLES)]
    assert large.shard_bytes() < 1.1 * SAMPLES * SAMPLE_BYTES


@pytest.mark.parametrize("done", [0, 800])
def test_the_first_batch_does_not_wait_for_shards(large, open_served, done):
    order = {"batch_size": 8, "shuffle": True}
    reference = StreamingDataset(local=large.root, **order)
    dataset = open_served(**order)
    expected = checked(reference)
    dataset.load_state_dict(reference.state_dict(done, True))
    gate = hold_back_whole_shards(large)
    samples = iter(dataset)
    first = checked(islice(samples, 8))
    assert large.shard_bytes() < 2_000_000
    gate.set()
    assert first + checked(samples) == expected[done:]
    assert large.shard_bytes() < 1.05 * SAMPLES * SAMPLE_BYTES


def test_batches_and_packed_rows_start_by_range_too(served, open_served):
    import numpy as np

    with MDSWriter(out=served.root, columns={"ids": "ndarray:int32"}, size_limit="8mb") as writer:
        for number in range(8000):
            writer.write({"ids": np.full(300 + number % 400, number, np.int32)})
    order = {"batch_size": 2, "shuffle": True, "num_canonical_nodes": 1}

    def rows(dataset, count):
        batches = dataset.batches(pack=Pack(1024, column="ids"), steps=count)
        return [batch["input_ids"].tolist() for batch in batches]

    expected = rows(StreamingDataset(local=served.root, **order), 200)
    served.rate = 20e6
    dataset = open_served(**order)
    assert rows(dataset, 200) == expected and dataset.stats()["ranged_bytes"] > 0


@pytest.mark.parametrize("subset", [range(0, SAMPLES, 50), range(390, 420), range(0, 60, 2)])
def test_a_thin_subset_fetches_little_more_than_it_uses(large, open_served, subset):
    assert sorted(checked(open_served(subset=subset, batch_size=2, shuffle=True))) == [*subset]
    assert large.shard_bytes() < 3 * len(subset) * SAMPLE_BYTES
    if subset.step < 3:
        assert large.shard_gets().total() < 10


def test_a_stream_sampled_at_one_percent_fetches_little_more_than_it_uses(large, cache):
    def epochs(**places):
        dataset = StreamingDataset(streams=[Stream(repeat=0.01, **places)], batch_size=2)
        return checked([*dataset, *dataset])

    assert epochs(remote=large.url, local=cache) == epochs(local=large.root)
    assert large.shard_bytes() < 3 * 32 * SAMPLE_BYTES


def write_labels(folder, label_bytes, **options):
    """Its shards end at other samples than the base's."""
    columns = {"id": "int", "label": "str"}
    with MDSWriter(out=folder, columns=columns, size_limit=2_200_000, **options) as writer:
        for number in range(SAMPLES):
            writer.write({"id": number, "label": str(number).rjust(label_bytes)})


def labelled(samples):
    samples = list(samples)
    assert all(int(it["label"]) == it["id"] for it in samples)
    return checked(samples)


@pytest.mark.parametrize("subset", [range(0, SAMPLES, 50), range(240, 300)])
@pytest.mark.parametrize("layout", ["both large", "small side", "compressed side", "local base"])
def test_joined_samples_come_by_range(large, cache, plain, layout, subset):
    compression = "zstd" if layout == "compressed side" else None
    write_labels(
        large.root / "side", 4 if layout == "small side" else 8000, compression=compression
    )
    base = (
        {"local": plain} if layout == "local base" else {"remote": large.url, "local": cache / "a"}
    )
    side = Stream(remote=f"{large.url}/side", local=cache / "b")
    streams = [Stream(**base, join=[side], on="id")]
    dataset = StreamingDataset(streams=streams, subset=subset, batch_size=2, shuffle=True)
    assert labelled([dataset[-1], dataset[0]]) == [subset[-1], subset[0]]
    assert sorted(labelled(dataset)) == [*subset]
    for batch in dataset.batches():
        assert [int(label) for label in batch["label"]] == batch["id"].tolist()
    assert not list(cache.glob("a/shard.*")) and dataset.stats()["ranged_bytes"] > 0
    assert bool(list(cache.glob("b/shard.*"))) == layout.endswith("side")


def test_a_join_starts_by_range_and_checks_its_key_there(large, cache):
    write_labels(large.root / "side", 8000)
    with MDSWriter(out=large.root / "shifted", columns={"id": "int", "more": "int"}) as writer:
        for number in range(SAMPLES):
            writer.write({"id": number + 1, "more": 0})

    def open_with(name):
        side = Stream(remote=f"{large.url}/{name}", local=cache / name)
        stream = Stream(remote=large.url, local=cache / "base", join=[side], on="id")
        return StreamingDataset(streams=[stream], batch_size=8, shuffle=True)

    with pytest.raises(ValueError, match=r"doesn't line up.*in sample 700,"):
        open_with("shifted")[700]
    gate = hold_back_whole_shards(large)
    samples = iter(open_with("side"))
    first = labelled(islice(samples, 8))
    assert not list(cache.glob("side/shard.*"))
    gate.set()
    assert sorted(first + labelled(samples)) == [*range(SAMPLES)]


def test_ranges_fetch_only_what_the_shared_cache_lacks(large, open_served, tmp_path):
    shared, subset = tmp_path / "shared", range(0, SAMPLES, 50)
    open_served(local=tmp_path / "other node", shared_cache=shared).prepare_shard(1)
    large.sent.clear()
    dataset = open_served(shared_cache=shared, subset=subset, shuffle=True)
    assert checked([dataset[0], dataset[9]]) == [0, 450] and sorted(checked(dataset)) == [*subset]
    assert large.shard_bytes() < 26 * SAMPLE_BYTES and dataset.stats()["shared_cache_hits"] == 1


def test_seekable_shards_are_read_in_part_and_by_upstream(served, open_served, cache):
    import streaming

    write(served.root, compression="zstd", seekable=True, size_limit=None)
    assert checked([open_served()[777]]) == [777]
    assert served.shard_bytes() < 3.3 * 2**20
    assert checked(open_served()) == [*range(SAMPLES)]
    stored = (served.root / "shard.00000.mds.zstd").read_bytes()
    raw = (cache / "shard.00000.mds").read_bytes()
    assert streaming.base.compression.decompress("zstd", stored) == raw


def test_only_zstd_can_be_seekable(tmp_path):
    with pytest.raises(ValueError, match="zstd"):
        write(tmp_path / "data", 1, compression="gz", seekable=True)


@pytest.mark.parametrize("cause", ["one frame", "gz", "no ranges", "validate_hash"])
def test_the_whole_shard_serves_where_ranges_cannot(served, open_served, cache, cause):
    compression = {"one frame": "zstd", "gz": "gz:1"}.get(cause)
    write(served.root, 800, compression=compression, hashes=["xxh64"])
    served.is_primitive = cause == "no ranges"
    options = {"validate_hash": "xxh64"} if cause == "validate_hash" else {}
    dataset = open_served(subset=range(0, 800, 100), **options)
    assert checked([dataset[1], *dataset]) == [100, *range(0, 800, 100)]
    assert len(files(cache)) == 3


@pytest.mark.parametrize("fault", [500, "garble", "half, then close"])
def test_a_range_that_fails_gives_no_wrong_sample(large, open_served, fault):
    dataset = open_served(download_retry=0)
    large.fault = lambda it: it.name == "shard.00001.mds" and not it.earlier and fault
    assert checked([dataset[700]]) == [700]


@pytest.mark.parametrize("moment", ["before the offsets", "between offsets and sample"])
def test_no_range_comes_from_rewritten_data(large, open_served, tmp_path, moment):
    dataset = open_served(download_retry=0)
    other = write(tmp_path / "other", version=1, hashes=["xxh64"])
    earlier = 0 if moment == "before the offsets" else 1

    def rewrite(asked):
        if asked.name == "shard.00001.mds" and asked.earlier == earlier:
            for path in sorted(other.iterdir()):
                path.replace(large.root / path.name)

    large.fault = rewrite
    with pytest.raises(ValueError, match=r"shard.00001.mds"):
        dataset[700]


def test_a_shard_that_has_failed_its_hash_gives_no_range(large, open_served, tmp_path):
    dataset = open_served(download_retry=0)
    other = write(tmp_path / "other", version=1, hashes=["xxh64"])
    (other / "shard.00001.mds").replace(large.root / "shard.00001.mds")
    for read in [lambda: dataset.prepare_shard(1), lambda: dataset[700]]:
        with pytest.raises(ValueError, match=r"shard.00001.mds"):
            read()


def test_a_range_that_stalls_is_left_once_its_shard_is_here(large, open_served):
    def stall_small_ranges(asked):
        first, last = (asked.headers["Range"] or "0-").removeprefix("bytes=").split("-")
        return last and 0 < int(last) - int(first) < 20_000 and "stall"

    large.fault = stall_small_ranges
    dataset = open_served(batch_size=8, shuffle=True, download_timeout=1000)
    assert sorted(checked(dataset)) == [*range(SAMPLES)]

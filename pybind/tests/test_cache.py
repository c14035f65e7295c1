"""What the cache holds, fetches and evicts, while nothing goes wrong."""

import json
import os
import shutil
import time
from itertools import islice
from pathlib import Path

import pytest

from mds_streaming import Stream, StreamingDataset
from support import (
    ALL,
    files,
    ids,
    result_of,
    sample,
    size_on_disk,
    start_light,
    wait_until,
    write_numbers,
)


def shards_in(folder):
    return sorted(path.name for path in Path(folder).glob("shard.*"))


def size_of(folder):
    return sum(map(len, files(folder).values()))


def test_a_second_epoch_and_a_second_run_fetch_no_shard(served, open_served):
    write_numbers(served.root, compression="zstd")
    dataset = open_served(shuffle=True)
    assert [sorted(ids(dataset)) for _ in range(2)] == [ALL, ALL]
    del dataset
    assert ids(open_served()) == ALL
    assert list(served.shard_gets().values()) == [1] * 8


@pytest.mark.parametrize("keep_zip", [False, True])
def test_compressed_files_stay_only_on_request(served, open_served, cache, keep_zip):
    write_numbers(served.root, compression="gz")
    dataset = open_served(keep_zip=keep_zip)
    assert ids(dataset) == ALL
    assert len(shards_in(cache)) == (16 if keep_zip else 8)
    assert dataset.cache_usage == size_of(cache)
    (cache / "shard.00000.mds").unlink()
    assert dataset[0] == sample(0)
    assert served.shard_gets()["shard.00000.mds.gz"] == (1 if keep_zip else 2)


def test_shards_are_prepared_and_evicted_by_hand(served, open_served, cache):
    write_numbers(served.root)
    dataset = open_served()
    for shard in [3, 1, 2]:
        dataset.prepare_shard(shard)
        time.sleep(0.02)
    dataset.evict_coldest_shard()
    dataset.evict_shard(2)
    assert shards_in(cache) == ["shard.00001.mds"]
    assert dataset.cache_usage == size_of(cache)
    with pytest.raises(IndexError, match="no shard 8"):
        dataset.prepare_shard(8)


def test_predownload_sets_how_far_ahead_shards_are_fetched(served, open_served, cache):
    write_numbers(served.root)
    samples = iter(open_served(predownload=30))
    next(samples)
    wait_until(lambda: len(shards_in(cache)) >= 3)
    time.sleep(0.2)
    assert shards_in(cache) == [f"shard.{number:05}.mds" for number in range(3)]


@pytest.mark.parametrize(
    ("delay", "pause", "fewest", "most"), [(0.3, 0, 7, 60), (0.03, 0.02, 3, 5)]
)
def test_the_look_ahead_follows_the_rates(served, open_served, delay, pause, fewest, most):
    write_numbers(served.root, 6000, size_limit=3100)
    served.delay = delay
    samples = iter(open_served())
    for _ in islice(samples, 150):
        # Even a sleep of no time would give the core away, and make this reader a slow one.
        if pause:
            time.sleep(pause)
    wait_until(lambda: len(served.shard_gets()) >= fewest)
    assert len(served.shard_gets()) <= most + 1


@pytest.mark.parametrize("options", [{}, {"compression": "zstd"}])
@pytest.mark.parametrize("keep_zip", [False, True])
def test_a_limit_holds_through_epochs_and_indexing(served, open_served, cache, options, keep_zip):
    write_numbers(served.root, 600, **options)
    limit = (served.root / "index.json").stat().st_size + 6000
    dataset = open_served(cache_limit=limit, keep_zip=keep_zip, shuffle=True, shuffle_block_size=30)
    for samples in [dataset, dataset, map(dataset.__getitem__, range(599, -1, -1))]:
        seen = [(sample, size_on_disk(cache)) for sample in samples]
        assert sorted(ids(it for it, _ in seen)) == list(range(600))
        assert max(usage for _, usage in seen) <= limit
    assert size_of(cache) <= limit


def test_a_cache_that_is_over_a_new_limit_is_trimmed(served, open_served, cache):
    write_numbers(served.root)
    list(open_served())
    limit = size_of(cache) - 1000
    assert open_served(cache_limit=limit).cache_usage == size_of(cache) <= limit


@pytest.mark.parametrize(("limit", "cause"), [(100, "Minimum cache usage"), (2390, "too low")])
def test_a_limit_that_cannot_work_is_refused(served, open_served, limit, cause):
    write_numbers(served.root, 30)
    with pytest.raises(ValueError, match=cause):
        open_served(cache_limit=limit // 2)


def test_a_working_set_beyond_the_limit_warns_once_with_its_size(served, open_served, caplog):
    write_numbers(served.root, 300)
    limit = (served.root / "index.json").stat().st_size + 2400
    dataset = open_served(cache_limit=limit, shuffle=True)
    assert [sorted(ids(dataset)) for _ in range(2)] == [list(range(300))] * 2
    (warning,) = [it.message for it in caplog.records if "`cache_limit`" in it.message]
    assert f"about {size_of(served.root)}," in warning


def test_the_cache_warns_of_what_no_setting_foretold(served, open_served, caplog):
    write_numbers(served.root, 100)
    limit = (served.root / "index.json").stat().st_size + 2400
    dataset = open_served(cache_limit=limit, order=list(range(0, 100, 14)) * 80)
    assert len(ids(islice(dataset, 40))) == 40
    (warning,) = [it.message for it in caplog.records if "`cache_limit`" in it.message]
    assert f"up to {size_of(served.root)}," in warning


def test_a_local_stream_is_neither_evicted_nor_counted(served, cache, tmp_path):
    write_numbers(served.root)
    own = write_numbers(tmp_path / "own", 300, first=100)
    before, limit = files(own), (served.root / "index.json").stat().st_size + 2400
    streams = [Stream(remote=served.url, local=cache), Stream(local=own)]
    dataset = StreamingDataset(streams=streams, cache_limit=limit, batch_size=1)
    assert ids(dataset) == list(range(400))
    dataset.evict_shard(10)
    assert files(own) == before
    assert dataset.cache_usage == size_of(cache) <= limit


@pytest.mark.parametrize("is_own_remote", [False, True])
def test_of_local_compressed_data_only_the_raw_files_are_cache(tmp_path, is_own_remote):
    data = write_numbers(tmp_path / "data", compression="zstd")
    before, remote = files(data), data if is_own_remote else None
    dataset = StreamingDataset(local=data, remote=remote, cache_limit=3600, batch_size=1)
    assert ids(dataset) == ALL
    assert dataset.cache_usage == size_of(data) - sum(map(len, before.values())) <= 3600
    for shard in range(8):
        dataset.evict_shard(shard)
    assert files(data) == before


def test_a_cache_of_compressed_shards_opens_alone(served, open_served, cache):
    write_numbers(served.root, compression="zstd")
    list(open_served())
    before = files(cache)
    assert ids(StreamingDataset(local=cache, cache_limit=3600, batch_size=1)) == ALL
    assert files(cache) == before


def test_a_cached_shard_that_was_cut_is_fetched_again(served, open_served, cache):
    write_numbers(served.root)
    list(open_served())
    path = cache / "shard.00002.mds"
    os.truncate(path, path.stat().st_size - 7)
    with pytest.raises(ValueError, match=r"shard.00002.mds: it is truncated"):
        list(StreamingDataset(local=cache, batch_size=1))
    assert ids(open_served()) == ALL


def test_validate_hash_catches_a_cached_shard_that_has_rotted(served, open_served, cache):
    write_numbers(served.root, hashes=["xxh64"])
    list(open_served(validate_hash="xxh64"))
    path = cache / "shard.00002.mds"
    path.write_bytes(path.read_bytes()[:-1] + b"x")
    assert ids(open_served(validate_hash="xxh64")) == ALL


@pytest.mark.parametrize("other", [{"count": 50}, {"first": 100}])
def test_a_cache_of_other_data_is_refused(numbers, cache, tmp_path, other):
    list(StreamingDataset(remote=numbers, local=cache, batch_size=1))
    before, other = files(cache), write_numbers(tmp_path / "other", **other)
    with pytest.raises(ValueError, match=rf"caches {numbers} vs {other}.*a different one"):
        StreamingDataset(remote=other, local=cache)
    assert files(cache) == before


@pytest.mark.parametrize(("hashes", "other"), [([], "shard.00000.mds"), (None, "its index")])
def test_data_that_was_written_again_is_not_mixed_with_the_old(served, open_served, hashes, other):
    write_numbers(served.root, hashes=hashes)
    open_served()[0]
    write_numbers(served.root, first=100, exist_ok=True, hashes=hashes)
    with pytest.raises(ValueError, match=f"{other} differs"):
        open_served()


def test_a_cache_is_used_unchecked_and_kept_while_the_remote_is_away(served, open_served, caplog):
    write_numbers(served.root)
    limit = size_of(served.root) - 1000
    list(open_served())
    served.fault = lambda _: 503
    assert ids(open_served(download_retry=0, cache_limit=limit)) == ALL
    assert "the remote can't be reached" in caplog.text


def test_an_index_that_has_grown_replaces_the_cached_one(served, open_served, cache):
    write_numbers(served.root)
    path = served.root / "index.json"
    whole = path.read_bytes()
    path.write_text(json.dumps({"shards": json.loads(whole)["shards"][:2], "version": 2}))
    early = open_served()
    first = ids(early)
    path.write_bytes(whole)
    assert ids(open_served()) == ALL and (cache / "index.json").read_bytes() == whole
    assert ids(early) == first == ALL[: len(first)]
    assert served.shard_gets()["shard.00001.mds"] == 1


def test_two_data_sets_share_one_cache(served, open_served):
    write_numbers(served.root)
    pairs = list(zip(open_served(shuffle=True), open_served(), strict=True))
    assert [sorted(ids(samples)) for samples in zip(*pairs, strict=True)] == [ALL, ALL]
    assert set(served.shard_gets().values()) == {1}


def test_without_local_the_same_folder_serves_again(served, tmp_path):
    write_numbers(served.root)
    code = "print(ids(StreamingDataset(remote=sys.argv[1], batch_size=1)))"
    for _ in range(2):
        assert result_of(start_light(code, served.url, env={"TMPDIR": str(tmp_path)})) == ALL
    assert set(served.shard_gets().values()) == {1}


def test_unrelated_processes_start_at_one_moment(numbers, tmp_path):
    code = """
        sys.stdin.read()
        print(ids(StreamingDataset(remote=sys.argv[1], local=sys.argv[2], batch_size=1)))
    """
    start, go = os.pipe()
    caches = [tmp_path / f"cache{number % 4}" for number in range(8)]
    processes = [start_light(code, numbers, cache, stdin=start) for cache in caches]
    time.sleep(1.5)
    os.close(go)
    assert list(map(result_of, processes)) == [ALL] * 8


def test_shards_that_are_deleted_behind_our_back_come_again(served, open_served, cache):
    write_numbers(served.root, compression="zstd")
    dataset = open_served(shuffle=True, shuffle_block_size=20)
    seen = []
    for it in dataset:
        seen.append(it)
        shutil.rmtree(cache, ignore_errors=True)
    assert sorted(ids(seen)) == ids(dataset[:]) == ALL

"""The compressed cache, and the shared one."""

import json
import logging
import os
import pickle
import time

import pytest

from mds_streaming import StreamingDataset
from support import ALL, files, ids, result_of, size_on_disk, start_light, wait_until, write_numbers
from test_node import READ_ALL, start_node

SHUFFLE = {"shuffle": True, "shuffle_block_size": 300}


def bytes_of(folder, pattern="*"):
    return sum(path.stat().st_size for path in folder.glob(pattern))


@pytest.fixture
def zipped(served):
    """40 shards of 100 samples. Gives a limit for all compressed forms, and a dozen raw ones."""
    write_numbers(served.root, 4000, size_limit=3100, compression="zstd")
    return bytes_of(served.root) + 12 * 3100


@pytest.mark.parametrize("shape", [(1, 1), (2, 2)])
def test_with_the_compressed_cache_later_epochs_fetch_nothing(served, cache, zipped, shape):
    node = start_node(
        served, cache, *shape, 3, cache_limit=zipped, compressed_cache=True, **SHUFFLE
    )
    assert result_of(node) == sorted([*range(4000)] * 3)
    assert set(served.shard_gets().values()) == {1}
    assert bytes_of(cache) <= zipped


def test_the_same_limit_without_it_fetches_again(open_served, served, zipped):
    dataset = open_served(cache_limit=zipped, **SHUFFLE)
    assert sorted(ids(dataset) + ids(dataset)) == sorted([*range(4000)] * 2)
    assert max(served.shard_gets().values()) == 2


def test_compressed_forms_that_do_not_all_fit_go_too(open_served, served, cache, zipped):
    limit = zipped - 12 * 3100 + 2000
    dataset, most = open_served(cache_limit=limit, compressed_cache=True, predownload=1), 0
    for _ in range(3):
        for number, sample in enumerate(dataset):
            assert sample["id"] == number
            most = max(most, size_on_disk(cache) if number % 50 == 0 else 0)
    assert most <= limit
    assert 40 < served.shard_gets().total() < 3 * 40
    assert dataset.stats()["compressed_cache_hits"] > 0


def test_reading_by_id_keeps_compressed_forms(open_served, served, zipped):
    dataset = open_served(cache_limit=zipped, compressed_cache=True)
    chosen = [*range(0, 4000, 70)] * 2
    assert ids(dataset[chosen]) == chosen
    assert set(served.shard_gets().values()) == {1}


def test_the_compressed_cache_says_when_it_does_nothing(open_served, served, caplog):
    write_numbers(served.root, 1000)
    assert ids(open_served(cache_limit="30kb", compressed_cache=True)) == [*range(1000)]
    assert "no shard is compressed" in caplog.text


def shared_files(tmp_path):
    """Without their checksums."""
    return sorted(data[:-16] for data in files(tmp_path / "shared").values())


def four_nodes(served, tmp_path, env):
    """They have one canonical node between them, so each needs every shard."""
    options = {"shared_cache": str(tmp_path / "shared"), "num_canonical_nodes": 1, **SHUFFLE}
    nodes = [
        start_light(
            READ_ALL,
            served.url,
            tmp_path / f"local-{node}",
            json.dumps({"rank": node, "world_size": 4, "ranks_per_node": 1, **options}),
            env={"MDS_STATE_DIR": str(tmp_path / f"state-{node}"), **env},
        )
        for node in range(4)
    ]
    assert sorted(number for node in nodes for number in result_of(node)) == [*range(4000)]
    assert {len(files(tmp_path / f"local-{node}")) for node in range(4)} == {
        len(files(served.root))
    }
    stored = [data for name, data in files(served.root).items() if name != "index.json"]
    assert shared_files(tmp_path) == sorted(stored)


@pytest.mark.parametrize(
    "options", [{"hashes": ["xxh64"], "compression": "zstd"}, {}, {"hashes": []}]
)
def test_four_nodes_fetch_each_shard_once_in_all(served, tmp_path, options):
    write_numbers(served.root, 4000, size_limit=3100, **options)
    served.delay = 0.02
    four_nodes(served, tmp_path, {})
    # Without a hash, each node asks for one byte, to learn the version.
    extra = 4 if options.get("hashes") == [] else 0
    for path in served.root.glob("shard*"):
        assert served.sent[path.name] == path.stat().st_size + extra


def test_samples_stay_right_where_locks_do_nothing(served, tmp_path, libc_shim):
    write_numbers(served.root, 4000, size_limit=3100, hashes=["xxh64"])
    served.delay = 0.05
    four_nodes(served, tmp_path, {**libc_shim, "SHIM_NO_LOCKS": "1", "SHIM_NO_TMPFILE": "1"})
    assert max(served.shard_gets().values()) > 1


@pytest.fixture
def new_node(served, tmp_path):
    def open_dataset(**options):
        local = tmp_path / f"local-{time.monotonic_ns()}"
        options = {"shared_cache": tmp_path / "shared", "batch_size": 1, **options}
        return StreamingDataset(**{"remote": served.url, "local": local, **options})

    return open_dataset


@pytest.mark.parametrize("hashes", [[], ["sha1"]])
@pytest.mark.parametrize("is_folder", [False, True])
def test_a_rewritten_data_set_is_never_served_stale(served, new_node, hashes, is_folder):
    remote = served.root if is_folder else served.url
    for first in [0, 500]:
        write_numbers(served.root, first=first, hashes=hashes, exist_ok=True)
        for hits in [0, len(files(served.root)) - 1]:
            dataset = new_node(remote=remote)
            assert ids(dataset) == [first + it for it in ALL]
            assert dataset.stats()["shared_cache_hits"] == hits


def test_a_file_that_could_go_stale_is_not_shared(served, new_node, tmp_path, caplog):
    write_numbers(served.root, hashes=[])
    served.is_primitive = True
    assert ids(new_node()) == ALL
    assert not files(tmp_path / "shared")
    assert caplog.text.count("no hash and no version") == 1


@pytest.mark.parametrize("options", [{"compression": "gz", "hashes": ["sha1"]}, {}])
def test_a_damaged_copy_is_replaced(served, new_node, tmp_path, caplog, options):
    write_numbers(served.root, **options)
    assert ids(new_node()) == ALL
    whole = files(tmp_path / "shared")
    for at, (name, data) in enumerate(whole.items()):
        flipped = data[:-17] + bytes([data[-17] ^ 1]) + data[-16:]
        (tmp_path / "shared" / name).write_bytes([data[:-1], bytes(len(data)), flipped][at % 3])
    assert ids(new_node()) == ALL
    assert files(tmp_path / "shared") == whole and "fetched anew" in caplog.text


def test_files_are_told_apart_whatever_messages_hide_of_their_address(served, new_node):
    write_numbers(served.root)
    for path in served.root.iterdir():
        os.utime(path, (0, 0))
    assert ids(new_node(remote=f"{served.url}/?user=a@b")) == ALL


def test_a_wrong_download_is_not_shared(served, new_node):
    write_numbers(served.root, hashes=["sha1"])
    served.fault = lambda asked: asked.name != "index.json" and not asked.earlier and "flip"
    assert ids(new_node()) == ALL == ids(new_node())


def test_reading_goes_on_without_the_shared_folder(served, new_node, tmp_path, caplog):
    write_numbers(served.root)
    dataset = new_node()
    (tmp_path / "shared").rmdir()
    (tmp_path / "shared").write_text("in the way")
    assert ids(dataset) == ALL
    assert [it.levelno for it in caplog.records] == [logging.WARNING]
    assert ids(pickle.loads(pickle.dumps(dataset))) == ALL
    with pytest.raises(OSError, match="shared"):
        new_node()


@pytest.mark.parametrize("signal", [9, 19], ids=["killed", "frozen"])
def test_a_node_that_stops_while_fetching_holds_nobody_up(served, new_node, tmp_path, signal):
    write_numbers(served.root, 10, hashes=["sha1"])
    served.fault = lambda it: it.name != "index.json" and not it.earlier and "half, then stall"
    options = json.dumps({"shared_cache": str(tmp_path / "shared")})
    first = start_light(READ_ALL, served.url, tmp_path / "first", options)
    wait_until(served.shard_bytes)
    os.kill(first.pid, signal)
    assert ids(new_node(download_timeout=1 if signal == 19 else 1000)) == ALL[:10]


def test_the_shared_limit_evicts_what_was_used_longest_ago(served, new_node, tmp_path):
    write_numbers(served.root, hashes=["sha1"])
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/notes.txt").write_text("")
    for number in [0, 20, 40, 0, 60]:
        assert new_node(shared_cache_limit=1950)[number]["id"] == number
        time.sleep(0.02)
    stored = files(served.root)
    kept = [b"", *(stored[f"shard.{at:05}.mds"] for at in [0, 2, 4])]
    assert shared_files(tmp_path) == sorted(kept)

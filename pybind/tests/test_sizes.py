"""Many streams, many shards and many mappings."""

import json
import os
import threading
from pathlib import Path

import pytest

from mds_streaming import Stream, StreamingDataset
from support import ids, result_of, start_light, write_index, write_numbers


def test_remote_streams_are_opened_side_by_side(served, cache):
    for number in range(16):
        write_numbers(served.root / str(number), 5, first=5 * number)
    together = threading.Barrier(16, timeout=20)
    served.fault = lambda it: (it.method, it.name) == ("GET", "index.json") and together.wait() < 0
    streams = [Stream(remote=f"{served.url}/{it}", local=cache / str(it)) for it in range(16)]
    assert ids(StreamingDataset(streams=streams, batch_size=1)) == [*range(80)]
    assert not together.broken


def test_the_first_stream_that_fails_is_told(served, cache):
    write_numbers(served.root / "0")
    streams = [Stream(remote=f"{served.url}/{it}", local=cache / str(it)) for it in range(9)]
    with pytest.raises(OSError, match=r"/1/index.json"):
        StreamingDataset(streams=streams, batch_size=1)


def test_a_large_index_is_parsed_once_and_again_when_it_changes(served, cache):
    write_numbers(served.root, 9000, size_limit=330, hashes=["sha256", "sha384", "sha512"])
    assert (served.root / "index.json").stat().st_size > 2**20
    code = """
        dataset = StreamingDataset(remote=sys.argv[1] or None, local=sys.argv[2], batch_size=1)
        print(json.dumps([len(dataset), *ids([dataset[0], dataset[-1]])]))
    """

    def tables():
        paths = Path(os.environ["MDS_STATE_DIR"]).rglob("table/*")
        return {(path, path.stat().st_ino) for path in paths}

    before = tables()
    first = StreamingDataset(remote=served.url, local=cache, batch_size=1)
    made = tables() - before
    assert result_of(start_light(code, served.url, cache)) == [9000, 0, 8999]
    assert len(made) == 1 and tables() - before == made

    first = StreamingDataset(local=served.root, batch_size=1)
    assert ids([first[-1]]) == [8999]
    index = json.loads((served.root / "index.json").read_text())
    index["shards"].reverse()
    (served.root / "index.json").write_text(json.dumps(index))
    last_of_first = index["shards"][-1]["samples"] - 1
    assert result_of(start_light(code, "", served.root))[2] == last_of_first


def test_several_data_sets_share_the_processs_mappings(tmp_path):
    allowed = int(Path("/proc/sys/vm/max_map_count").read_text())
    if allowed > 100_000:
        pytest.skip("this system allows more mappings than a quick test can use up")
    write_numbers(tmp_path / "data", 4000, size_limit=270)
    code = """
        options = {"batch_size": 1, "shuffle": True, "shuffle_algo": "naive"}
        datasets = [StreamingDataset(local=sys.argv[1], **options) for _ in range(int(sys.argv[2]))]
        readers = [iter(dataset) for dataset in datasets]
        seen = ids(next(reader) for _ in range(2000) for reader in readers)
        print(json.dumps([len(set(seen)), datasets[0].num_shards]))
    """
    assert result_of(start_light(code, tmp_path / "data", allowed // 1000 + 5)) == [2000, 2000]


def test_an_epoch_beyond_the_limit_is_refused_at_once(tmp_path):
    folder = write_index(tmp_path / "huge", [250_000_000] * 4000)
    with pytest.raises(ValueError, match=r"too long to shuffle.*Mixture"):
        next(iter(StreamingDataset(local=folder, batch_size=1, shuffle=True)))

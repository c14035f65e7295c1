"""Joining data sets under one index."""

import shutil
import subprocess

import pytest

from backends import on_backends
from mds_streaming import CSVWriter, StreamingDataset
from mds_streaming.base.util import merge_index
from support import MDS, files, ids, write_numbers


def read(folder):
    return ids(StreamingDataset(local=folder, batch_size=1))


def write_parts(out, names=("a/w0", "b/w0"), **options):
    """Parts of 20 samples each, below a folder or URL, or below each of a pair."""
    for number, name in enumerate(names):
        place = tuple(f"{it}/{name}" for it in out) if isinstance(out, tuple) else f"{out}/{name}"
        write_numbers(place, 20, first=20 * number, **options)


def test_the_index_is_upstreams(oracle, tmp_path):
    write_parts(tmp_path / "ours", ["0", "1", "10", "2"], compression="zstd", hashes=["md5"])
    with CSVWriter(out=tmp_path / "ours/é", columns={"id": "int"}) as writer:
        writer.write({"id": 1})
    theirs = shutil.copytree(tmp_path / "ours", tmp_path / "theirs")
    oracle.call("base.util.merge_index", str(theirs))
    merge_index(tmp_path / "ours")
    assert (tmp_path / "ours/index.json").read_bytes() == (theirs / "index.json").read_bytes()


def test_parts_keep_their_whole_paths_and_the_only_copy_is_kept(tmp_path):
    write_parts(tmp_path)
    merge_index(str(tmp_path), keep_local=False)
    assert read(tmp_path) == list(range(40))
    indexes = [f"{tmp_path}/{name}/w0/index.json" for name in "bab"]
    merge_index(indexes, str(tmp_path), keep_local=False)
    assert read(tmp_path) == [*range(20, 40), *range(20)]


def test_merging_in_steps_lists_each_shard_once(tmp_path):
    write_parts(tmp_path, ["a/w0", "a/w1", "b"])
    for folder in [tmp_path / "a", tmp_path, tmp_path]:
        merge_index(folder)
    assert read(tmp_path) == list(range(60))
    write_numbers(tmp_path / "a/w1", 5, exist_ok=True)
    with pytest.raises(ValueError, match=r"a/w1/shard.00000.mds otherwise.*stale"):
        merge_index(tmp_path)


def test_parts_from_elsewhere_that_would_collide_are_refused(tmp_path):
    write_parts(tmp_path)
    with pytest.raises(ValueError, match='both have their shards in "w0"'):
        merge_index([f"{tmp_path}/{name}/w0/index.json" for name in "ab"], tmp_path / "other")


def test_the_command_names_what_is_unfinished_or_broken(tmp_path):
    def merge():
        done = subprocess.run([MDS, "merge", tmp_path], capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    assert merge() == (1, f"error: no folder below {tmp_path} has an index.json\n")
    write_parts(tmp_path)
    (tmp_path / "b/w0/index.json").write_text("{")
    assert merge()[0] == 1 and f"{tmp_path}/b/w0/index.json" in merge()[1]
    assert not (tmp_path / "index.json").exists()
    (tmp_path / "b/w0/index.json").unlink()
    assert "merged 1 data set: 20 samples" in merge()[1] and "b/w0 is in no finished" in merge()[1]


@on_backends(but=["web", "own_classes"])
def test_a_remote_is_merged_and_only_copies_are_deleted(backend, tmp_path):
    out, options = (str(tmp_path / "local"), backend.url), {"storage_options": backend.options}
    write_parts(out, keep_local=True, **options)
    (tmp_path / "local/notes").write_text("only here")
    merge_index(out, keep_local=False, **options)
    assert files(tmp_path / "local") == {"notes": b"only here"}
    dataset = StreamingDataset(
        remote=backend.url, local=tmp_path / "cache", batch_size=1, **options
    )
    assert ids(dataset) == list(range(40))

"""One suite, for every kind of storage."""

import json
import random
import subprocess

import pytest
from torch.utils.data import DataLoader

from backends import on_backends
from mds_streaming import MDSWriter, StreamingDataset
from support import MDS, batch_ids, files, sample, write_numbers


def open_remote(backend, cache, **options):
    options = {"storage_options": backend.options, "batch_size": 5, **options}
    return StreamingDataset(remote=backend.url, local=cache, **options)


def mds(backend, *arguments):
    flags = [f"--storage-option={name}={value}" for name, value in backend.options.items()]
    return subprocess.run([MDS, *arguments, *flags], capture_output=True, text=True)


@on_backends(but=["web"])
def test_writing_stores_the_same_bytes_as_in_a_folder(backend, tmp_path):
    expected = files(write_numbers(tmp_path / "expected", 40, compression="zstd"))
    options = {"compression": "zstd", "storage_options": backend.options}
    write_numbers(backend.url, 30, **options)
    write_numbers((tmp_path / "kept", backend.url), 40, keep_local=True, exist_ok=True, **options)
    assert backend.contents() == files(tmp_path / "kept") == expected


@on_backends()
def test_reading_works_on_both_sides_of_a_fork(backend, numbers, tmp_path):
    backend.fill(numbers)
    dataset = open_remote(backend, tmp_path / "cache", shuffle=True)
    assert dataset[0] == sample(0)
    assert sorted(batch_ids(DataLoader(dataset, 5, num_workers=2))) == list(range(100))
    assert files(tmp_path / "cache") == files(numbers)
    dataset.evict_shard(7)
    assert dataset[99] == sample(99)


@on_backends()
def test_a_shard_of_many_parts_arrives_whole(backend, tmp_path):
    blob, is_read_only = random.Random(0).randbytes(17_000_001), backend.url.startswith("http")
    out, options = (tmp_path / "out", None if is_read_only else backend.url), backend.options
    with MDSWriter(out=out, columns={"b": "bytes"}, keep_local=True, storage_options=options) as it:
        it.write({"b": blob})
    if is_read_only:
        backend.fill(tmp_path / "out")
    assert backend.contents() == files(tmp_path / "out")
    assert open_remote(backend, tmp_path / "cache")[0]["b"] == blob


@on_backends()
def test_a_missing_file_is_named(backend, numbers, tmp_path):
    folder = backend.url.partition("?")[0].removeprefix("file://").rpartition("@")[2]
    with pytest.raises(FileNotFoundError) as raised:
        open_remote(backend, tmp_path / "cache")
    assert f"{folder}/index.json" in told(raised.value)
    backend.add("index.json", files(numbers)["index.json"])
    with pytest.raises(FileNotFoundError) as raised:
        list(open_remote(backend, tmp_path / "cache"))
    assert f"{folder}/shard.00000.mds" in told(raised.value)


def told(error):
    return " ".join([str(error), *getattr(error, "__notes__", [])])


@on_backends(but=["web", "own_classes"])
def test_the_command_converts_and_prints(backend, tmp_path):
    lines = "".join(json.dumps(sample(number)) + "\n" for number in range(30))
    (tmp_path / "in.jsonl").write_text(lines)
    convert = ["convert", tmp_path / "in.jsonl", "--out", backend.url, "--size-limit", "800"]
    assert mds(backend, *convert).stderr == ""
    assert mds(backend, "cat", backend.url).stdout == lines
    assert "Directory is not empty" in mds(backend, *convert).stderr


@on_backends(but=["web", "own_classes"])
def test_a_failed_conversion_leaves_nothing(backend, tmp_path):
    # Far enough in that the inference is over, and shards have gone up.
    good = json.dumps({"text": "x" * 100}) + "\n"
    (tmp_path / "in.jsonl").write_text(good * 150_000 + "{broken\n")
    flags = ["--size-limit", "1mb", "--compression", "zstd"]
    done = mds(backend, "convert", tmp_path / "in.jsonl", "--out", backend.url, *flags)
    assert "line 150001" in done.stderr and "warning" not in done.stderr
    assert backend.contents() == {}

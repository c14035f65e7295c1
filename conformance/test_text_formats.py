"""The formats json, csv, tsv and xsv, in both directions."""

import json
import os
import subprocess

import pytest

import mds_streaming as streaming
from mds_streaming.base.format import reader_from_json
from support import MDS, files

COLUMNS = {"text": "str", "count": "int", "ratio": "float"}
SAMPLES = [{"text": f'é"{n}\\ 🙂', "count": -(3**n), "ratio": n / 7} for n in range(38)]
SAMPLES += [{"text": "", "count": 0, "ratio": float("inf")}]
WRITERS = [
    ("JSONWriter", {}),
    ("JSONWriter", {"newline": "\r\n"}),
    ("CSVWriter", {}),
    ("TSVWriter", {"newline": "<end>"}),
    ("XSVWriter", {"separator": "||"}),
]


def write(out, kind, samples=SAMPLES, **options):
    with getattr(streaming, kind)(out=out, **{"columns": COLUMNS, **options}) as writer:
        for sample in samples:
            writer.write(sample)


@pytest.mark.parametrize(("kind", "options"), WRITERS)
@pytest.mark.parametrize("size_limit", [10, 300, None])
def test_the_bytes_are_the_same(oracle, tmp_path, kind, options, size_limit):
    options = {"columns": COLUMNS, "size_limit": size_limit, "hashes": ["xxh64"], **options}
    samples = [*SAMPLES, {"text": "big", "count": 10**30, "ratio": 1e300}]
    oracle.write(tmp_path / "theirs", samples, kind, **options)
    write(tmp_path / "ours", kind, samples, **options)
    assert files(tmp_path / "ours") == files(tmp_path / "theirs")
    assert streaming.LocalDataset(tmp_path / "theirs")[:] == samples
    entries = json.loads(files(tmp_path / "ours")["index.json"])["shards"]
    readers = [reader_from_json(tmp_path, "ours", entry) for entry in entries]
    assert [sample for reader in readers for sample in reader] == samples
    assert [reader.to_json() for reader in readers] == entries


@pytest.mark.parametrize(("kind", "options"), WRITERS)
def test_compressed_shards_are_streamed_and_printed(oracle, tmp_path, kind, options):
    data = tmp_path / "data"
    write(data, kind, compression="gz", hashes=["sha1"], size_limit=150, **options)
    theirs = {"remote": str(data), "local": str(tmp_path / "theirs"), "validate_hash": "sha1"}
    assert oracle.read(**theirs) == SAMPLES
    ours = {**theirs, "local": tmp_path / "ours", "batch_size": 1}
    assert list(streaming.StreamingDataset(**ours)) == SAMPLES
    assert files(tmp_path / "ours") == files(tmp_path / "theirs")

    limit = (data / "index.json").stat().st_size + 4000
    dataset = streaming.StreamingDataset(**ours, cache_limit=limit, keep_zip=True)
    assert list(dataset) == list(dataset) == SAMPLES
    assert dataset.cache_usage == sum(map(len, files(tmp_path / "ours").values())) <= limit
    printed = subprocess.check_output([MDS, "cat", data], text=True)
    assert list(map(json.loads, printed.splitlines())) == SAMPLES


def test_a_lost_or_cut_meta_file_is_fetched_again_or_named(tmp_path):
    write(tmp_path / "data", "CSVWriter")
    for damage in [os.remove, lambda path: os.truncate(path, 10)]:
        options = {"remote": tmp_path / "data", "local": tmp_path / "cache", "batch_size": 1}
        assert list(streaming.StreamingDataset(**options)) == SAMPLES
        damage(tmp_path / "cache" / "shard.00000.csv.meta")
        with pytest.raises((OSError, ValueError), match=r"shard.00000.csv.meta"):
            streaming.LocalDataset(tmp_path / "cache")[0]
    assert list(streaming.StreamingDataset(**options)) == SAMPLES


@pytest.mark.parametrize("text", ["a||b", "a\nb", "ends in |"])
def test_a_value_that_would_be_misread_is_refused(tmp_path, text):
    with pytest.raises(AssertionError, match=r"separator|can't be stored"):
        columns, samples = {"a": "str", "b": "str"}, [{"a": text, "b": ""}]
        write(tmp_path, "XSVWriter", samples, columns=columns, separator="||")

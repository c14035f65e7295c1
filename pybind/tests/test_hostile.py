"""Data that is made to do harm, under caps on memory and time; a panic; and a short soak."""

import json
import resource
import struct
import subprocess
from pathlib import Path

import pytest

from mds_streaming import MDSWriter
from mds_streaming.formats.compression import compress
from support import MDS, result_of, start_light, start_python, write_numbers

DEEP = b"[" * 1_000_000 + b"]" * 1_000_000


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (400 << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50 << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (5, 5))


def refusal(*arguments):
    done = subprocess.run([MDS, *arguments], preexec_fn=capped, capture_output=True, text=True)
    assert done.returncode == 1 and "panicked" not in done.stderr, done.stderr[-999:]
    assert len(done.stderr) < 2000
    return done.stdout + done.stderr


def assert_refused(folder, place, cause, python_cause=None):
    code = """
        import traceback
        try:
            list(StreamingDataset(remote=sys.argv[1], local=sys.argv[1] + "-cache", batch_size=1))
        except Exception as error:
            print(json.dumps("".join(traceback.format_exception_only(error))))
    """
    told = result_of(start_light(code, folder, preexec_fn=capped, env={"OMP_NUM_THREADS": "1"}))
    assert place in told and (python_cause or cause) in told
    for command in ["verify", "cat"]:
        told = refusal(command, folder)
        assert place in told and cause in told


def edit_entry(folder, edit):
    index = json.loads(Path(folder, "index.json").read_text())
    edit(index["shards"][0])
    Path(folder, "index.json").write_text(json.dumps(index))


def write_raw(folder, encoding, value):
    with MDSWriter(out=folder, columns={"x": encoding}) as writer:
        writer.write({"x": value})
    return folder


def test_an_index_that_claims_2_to_the_60_samples(numbers):
    edit_entry(numbers, lambda entry: entry.update(samples=1 << 60))
    assert_refused(numbers, "index.json", f"claims {1 << 60} samples")
    edit_entry(numbers, lambda entry: entry["raw_data"].update(bytes=1 << 63))
    assert_refused(numbers, "index.json", "under 4 GiB")


def bomb(codec):
    """Stands for 4 GB of zeros."""
    if codec == "snappy":
        return b"\xff\xff\xff\xff\x0f\x00\x00" + b"\xfe\x01\x00" * 1000
    if codec == "br":
        return compress("br:1", bytes(1 << 29))
    return compress(codec, bytes(1 << 22)) * 1024


@pytest.mark.parametrize("codec", ["br", "bz2", "gz", "snappy", "zstd"])
def test_a_shard_that_decompresses_far_beyond_its_size(tmp_path, codec):
    folder, data = write_numbers(tmp_path / "data", 10, compression=codec), bomb(codec)
    (path,) = Path(folder).glob("shard*")
    path.write_bytes(data)
    edit_entry(folder, lambda entry: entry["zip_data"].update(bytes=len(data)))
    assert_refused(folder, path.name, "decompressed")


def test_offsets_that_run_backwards(tmp_path):
    numbers = write_numbers(tmp_path / "numbers", hashes=[])
    with open(Path(numbers, "shard.00000.mds"), "r+b") as shard:
        shard.seek(12)
        shard.write(struct.pack("<I", 7))
    assert_refused(numbers, "shard.00000.mds", "runs backwards")


@pytest.mark.parametrize("shape", [[2**62], [2**32, 2**32], [0, 2**62], [2**64 - 1] * 63])
def test_absurd_shapes_in_a_value(tmp_path, shape):
    value = bytes([len(shape) << 2 | 3]) + struct.pack(f"<{len(shape)}Q", *shape)
    assert_refused(write_raw(tmp_path / "data", "ndarray:int8", value), "sample 0", "shape")


def test_an_absurd_shape_in_the_index(tmp_path):
    folder = write_raw(tmp_path / "data", "bytes", b"")
    edit_entry(folder, lambda it: it.update(column_encodings=[f"ndarray:int8:{1 << 40},{1 << 40}"]))
    assert_refused(folder, "sample 0", str(1 << 40))


def test_an_absurd_image(tmp_path):
    value = struct.pack("<III", 1 << 30, 1 << 30, 3) + b"RGBabc"
    assert_refused(write_raw(tmp_path / "data", "pil", value), "sample 0", "image")


def test_json_nested_a_million_deep(tmp_path, numbers):
    assert_refused(write_raw(tmp_path / "data", "json", DEEP), "sample 0", "deep", "recursion")
    index = Path(numbers, "index.json")
    index.write_bytes(index.read_bytes().replace(b"600", DEEP, 1))
    assert_refused(numbers, "index.json", "size_limit")
    for name, text in [("a.jsonl", b'{"a": %s}\n' % DEEP), ("a.json", DEEP)]:
        (tmp_path / name).write_bytes(text)
        assert name in refusal("convert", tmp_path / name, "--out", tmp_path / "out")


def test_a_panic_is_an_exception_with_its_message(numbers):
    """The one panic that a program can cause: a chain of 64 forks, which each have read."""
    code = """
        dataset = StreamingDataset(local=sys.argv[1], batch_size=1)
        for _ in range(100):
            try:
                dataset[0]
            except BaseException as error:
                print(json.dumps([type(error).__name__, str(error)]), flush=True)
                os._exit(0)
            if child := os.fork():
                os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    told = result_of(start_light(code, numbers))
    assert told == [
        "PanicException",
        "forks are nested too deeply",
    ]


@pytest.mark.slow
def test_a_short_soak():
    assert result_of(start_python("import soak; soak.main(24)"))["samples"] > 3000

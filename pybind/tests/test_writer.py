import json
import os

import numpy as np
import pytest

from mds_streaming import MDSWriter, StreamingDataset
from support import COLUMNS, files, ids, result_of, sample, start_light, start_python, write_numbers


def read(folder):
    return list(StreamingDataset(local=folder, batch_size=1))


def test_an_exception_in_the_with_block_leaves_no_index(tmp_path):
    with (
        pytest.raises(ZeroDivisionError),
        MDSWriter(out=tmp_path, columns=COLUMNS, size_limit=600) as writer,
    ):
        for number in range(100):
            writer.write(sample(number // (50 - number)))
    with pytest.raises(RuntimeError, match="aborted"):
        writer.finish()
    assert "index.json" not in files(tmp_path)


def test_a_writer_that_is_never_finished_leaves_no_index(tmp_path):
    writer = MDSWriter(out=tmp_path, columns=COLUMNS)
    writer.write(sample(0))
    del writer
    assert files(tmp_path) == {}


def test_a_shard_that_cannot_be_written_fails_the_writer_for_good(tmp_path):
    code = """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        writer, errors = MDSWriter(out=sys.argv[1], columns=COLUMNS, size_limit=600), []
        for text in ["small", "x" * 9000, "small"]:
            writer.write({"id": 0, "text": text})
        for call in [writer.finish, writer.finish, lambda: writer.write(sample(0))]:
            try:
                call()
            except Exception as error:
                errors.append(str(error))
        print(json.dumps(errors))
    """
    errors = result_of(start_light(code, tmp_path))
    assert len(errors) == 3
    assert all("shard.00001.mds: File too large" in error for error in errors)
    assert "index.json" not in files(tmp_path)


def test_a_refused_sample_leaves_no_trace(tmp_path):
    with MDSWriter(out=tmp_path, columns=COLUMNS) as writer:
        writer.write(sample(0))
        with pytest.raises(AttributeError, match=r"should be of type str.*column \"text\""):
            writer.write({"id": 1, "text": 5})
        with pytest.raises(KeyError, match="text"):
            writer.write({"id": 1})
        with pytest.raises(OverflowError):
            writer.write({"id": 2**63, "text": ""})
        with pytest.raises(KeyError, match="Unexpected data size"):
            writer.write({"id": b"123", "text": ""})
        writer.write(sample(1))
    assert ids(read(tmp_path)) == [0, 1]


@pytest.mark.parametrize(
    ("encoding", "value", "cause"),
    [
        ("ndarray:int32", np.ones(2, np.int64), "Wrong dtype: expected int32, got int64"),
        ("ndarray:int32:3", np.ones(2, np.int32), "Wrong shape"),
        ("ndarray", np.ones(2, ">i4"), "Unsupported dtype"),
        ("ndarray", np.ones(2, bool), "Unsupported dtype"),
        ("ndarray", np.ones((2, 0)), "0 elements"),
        ("ndarray", np.array(1), "a scalar"),
    ],
)
def test_arrays_that_would_be_misread_are_refused(tmp_path, encoding, value, cause):
    with pytest.raises(ValueError, match=cause):
        MDSWriter(out=tmp_path, columns={"a": encoding}).write({"a": value})


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"columns": {"a": "text"}}, TypeError, "'a' with encoding 'text' is unsupported"),
        ({"compression": "zstd:99"}, ValueError, "not a supported compression"),
        ({"hashes": ["crc"]}, ValueError, "not a supported hash"),
        ({"hashes": ["xxh64", "sha1"]}, ValueError, "sorted order"),
        ({"size_limit": 2**32}, ValueError, "must be less than"),
        ({"size_limit": -1}, ValueError, "`size_limit` must be a non-negative"),
        ({"size_limit": "big"}, ValueError, "Unsupported value/suffix"),
        ({"min_workers": 1}, ValueError, "Invalid Writer argument"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_deleted(tmp_path, options, error, cause):
    before = files(write_numbers(tmp_path))
    with pytest.raises(error, match=cause):
        MDSWriter(**{"out": tmp_path, "columns": COLUMNS, "exist_ok": True, **options})
    assert files(tmp_path) == before


def test_a_folder_with_files_is_refused_unless_exist_ok(tmp_path):
    write_numbers(tmp_path)
    with pytest.raises(FileExistsError, match="Directory is not empty"):
        write_numbers(tmp_path)
    write_numbers(tmp_path, 1, exist_ok=True)
    assert sorted(files(tmp_path)) == ["index.json", "shard.00000.mds"]


def test_the_output_is_the_same_for_any_number_of_threads(tmp_path):
    options = {"count": 2000, "compression": "zstd", "hashes": ["sha256"]}
    outputs = [files(write_numbers(tmp_path / str(n), max_workers=n, **options)) for n in (1, 7)]
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize("keep_local", [False, True])
def test_files_are_copied_to_a_remote_folder(tmp_path, keep_local):
    expected = files(write_numbers(tmp_path / "plain"))
    write_numbers((tmp_path / "local", tmp_path / "remote"), keep_local=keep_local)
    assert files(tmp_path / "remote") == expected
    assert (
        files(tmp_path / "local") == expected if keep_local else not (tmp_path / "local").exists()
    )


def test_a_remote_that_is_the_local_folder_is_not_deleted(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "link").symlink_to("data")
    write_numbers((tmp_path / "data", tmp_path / "link"))
    assert len(read(tmp_path / "data")) == 100


def test_a_subclass_can_encode_samples_itself(tmp_path):
    class Doubling(MDSWriter):
        def encode_sample(self, one):
            return super().encode_sample(sample(2 * one))

    with Doubling(out=tmp_path, columns=COLUMNS) as writer:
        writer.write(21)
    assert ids(read(tmp_path)) == [42]
    assert writer.shards == json.loads(files(tmp_path)["index.json"])["shards"]


def test_shards_reach_the_disk_before_the_index_has_its_name(tmp_path, libc_shim):
    environment = {**libc_shim, "SHIM_TRACE": str(tmp_path / "trace")}
    result_of(
        start_light("write_numbers(sys.argv[1], 30); print(0)", tmp_path / "out", env=environment)
    )
    calls = (tmp_path / "trace").read_text().split()
    shards = len(os.listdir(tmp_path / "out")) - 1
    # Each shard, then the folder, the index, its name, and the folder again.
    assert sorted(calls[:-4]) == ["fdatasync"] * shards + ["linkat"] * shards
    assert calls[-4:] == ["fsync", "fdatasync", "linkat", "fsync"]


def test_writing_needs_no_torch():
    code = "import sys; from mds_streaming import MDSWriter; print(int('torch' in sys.modules))"
    assert result_of(start_python(code)) == 0

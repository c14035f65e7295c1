"""A reader gives the samples of the data set that it opened, or an error; and writers leave no
mixture. The rules themselves are tested in Rust. These tests cross a real server or process."""

import json
import os
import pickle
import shutil
import time

import pytest
from torch.utils.data import DataLoader

from backends import on_backends
from command import lines
from mds_streaming import MDSWriter, Stream, StreamingDataset
from mds_streaming.writer.merge import merge_index
from support import ALL, files, ids, start_light, wait_until
from support import write_numbers as write_hashed

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will")


def write_numbers(out, *arguments, hashes=(), **options):
    """With hashes, the index would tell of each rewrite."""
    return write_hashed(out, *arguments, hashes=list(hashes), **options)


def write_look_alike(out, **options):
    """Other samples than `write_numbers` gives, under the same index."""
    return write_numbers(out, first=1000, exist_ok=True, **options)


def backdate(folder, seconds=60):
    for name in os.listdir(folder):
        os.utime(folder / name, (time.time() - seconds,) * 2)


@pytest.fixture
def bucket(served, monkeypatch):
    """The options for `s3://bucket`, whose folder is `served.root / "bucket"`."""
    served.hashes_content = True
    monkeypatch.setenv("S3_ENDPOINT_URL", served.url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    return served.root / "bucket"


@pytest.mark.parametrize("status", [403, 404])
def test_a_mistyped_remote_does_not_get_another_ones_cache(served, cache, status):
    write_numbers(served.root / "data")
    options = {"local": cache, "batch_size": 1, "download_retry": 0}
    assert ids(StreamingDataset(remote=f"{served.url}/data", **options)) == ALL
    served.fault = lambda _: status
    for remote in [f"{served.url}/typo", str(served.root / "no such folder")]:
        with pytest.raises(ValueError, match=r"Reused local directory.*/data vs .*can't be read"):
            StreamingDataset(remote=remote, **options)
    assert ids(StreamingDataset(remote=f"{served.url}/data", **options)) == ALL


def test_a_folder_behind_a_link_that_is_not_mounted_is_still_the_same_remote(tmp_path, cache):
    (tmp_path / "link").symlink_to(write_numbers(tmp_path / "mount"))
    options = {"remote": tmp_path / "link", "local": cache, "batch_size": 1}
    assert ids(StreamingDataset(**options)) == ALL
    shutil.rmtree(tmp_path / "mount")
    assert ids(StreamingDataset(**options)) == ALL


@pytest.mark.parametrize("age", [0, 60, 3 * 86400])
@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_workers_go_by_what_their_parent_opened(bucket, cache, context, age):
    write_numbers(bucket / "data")
    backdate(bucket / "data", age)
    dataset = StreamingDataset(remote="s3://bucket/data", local=cache, batch_size=1)
    dataset[0]
    write_look_alike(bucket / "data")
    workers = {"num_workers": 1, "multiprocessing_context": context} if context else {}
    seen = []
    with pytest.raises(ValueError, match="has changed since the data set was opened"):
        seen.extend(sample["id"] for sample in DataLoader(dataset, None, **workers))
    assert seen == ALL[: len(seen)] and seen


def test_a_pickle_that_outlives_its_process_opens_the_data_as_it_is_then(numbers, tmp_path):
    data = shutil.copytree(numbers, tmp_path / "data")
    saved = pickle.dumps(StreamingDataset(local=data, batch_size=1))
    shutil.rmtree(data)
    shutil.copytree(numbers, data)
    assert ids(pickle.loads(saved)) == ALL


@on_backends(but=["web", "own_classes", "dbfs", "hub"])
def test_each_store_tells_of_a_rewrite(backend, cache):
    options = {"storage_options": backend.options}
    write_numbers(backend.url, **options)
    dataset = StreamingDataset(remote=backend.url, local=cache, batch_size=1, **options)
    assert dataset[0]["id"] == 0
    time.sleep(1.1)
    write_look_alike(backend.url, **options)
    with pytest.raises(ValueError, match="has changed since the data set was opened"):
        dataset[50]


def test_a_server_that_refuses_head_requests_is_asked_for_a_byte(served, open_served):
    write_numbers(served.root)
    served.fault = lambda asked: asked.method == "HEAD" and 405
    assert ids(open_served()) == ALL
    before = served.shard_bytes()
    assert ids(open_served()) == ALL
    assert 0 < served.shard_bytes() - before < 20


def test_a_store_that_tells_nothing_is_logged(served, open_served, caplog):
    caplog.set_level("INFO", "streaming.mds")
    write_numbers(served.root)
    served.is_primitive = True
    assert ids(open_served()) == ALL
    assert "a rewrite of it would go unseen" in caplog.text


def test_a_subclass_that_prepares_shards_loses_no_file_to_a_check(numbers, cache):
    class Unreachable(Stream):
        def prepare_shard(self, shard):
            raise FileNotFoundError("the remote has no shards")

    shutil.copytree(numbers, cache)
    dataset = StreamingDataset(streams=[Unreachable(remote=numbers, local=cache)], batch_size=1)
    assert [dataset[at]["id"] for at in ALL] == ALL
    assert files(cache) == files(numbers)


@pytest.mark.parametrize("may_read", [True, False])
def test_an_overwrite_that_may_not_delete_leaves_no_readable_mixture(
    served, bucket, cache, may_read
):
    write_numbers(bucket / "data")
    denied = ["DELETE", "POST"] + ([] if may_read else ["HEAD", "GET"])

    def fault(asked):
        if asked.method in denied and "list-type" not in asked.query:
            return 403
        if "list-type" in asked.query and not may_read:
            return 403, b"<Error><Code>AccessDenied</Code></Error>"
        return asked.name == "shard.00004.mds" and asked.method == "PUT" and 500

    served.fault = fault
    with pytest.raises(OSError, match="500"):
        write_look_alike("s3://bucket/data", retry=0, max_workers=1)
    served.fault = lambda _: None
    with pytest.raises(ValueError, match=r"index\.json"):
        StreamingDataset(remote="s3://bucket/data", local=cache)

    served.fault = lambda asked: asked.method in ["DELETE", "POST"] and 403
    # What the failed job left is no data set.
    write_numbers("s3://bucket/data", first=1000, retry=0)
    assert StreamingDataset(remote="s3://bucket/data", local=cache)[0]["id"] == 1000


def test_an_index_that_can_be_neither_deleted_nor_replaced_stops_the_writer(served, bucket):
    write_numbers(bucket / "data")
    before = files(bucket / "data")
    is_denied = lambda asked: asked.method != "PUT" or asked.name == "index.json"  # noqa: E731
    served.fault = lambda asked: asked.method not in ["GET", "HEAD"] and is_denied(asked) and 403
    with pytest.raises(PermissionError, match="so no shard is stored"):
        write_look_alike("s3://bucket/data", retry=0)
    assert files(bucket / "data") == before


def test_a_killed_upload_is_cleared_by_the_next(served, bucket, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    upload, variables = "write_numbers(sys.argv[1])", {"TMPDIR": str(temporary)}
    served.fault = lambda asked: "killed" in asked.path and asked.method == "PUT" and "stall"
    killed = start_light(upload, "s3://bucket/killed", env=variables)
    wait_until(lambda: list(temporary.glob("mds-upload-*/shard*")))
    assert start_light(upload, "s3://bucket/beside", env=variables).wait() == 0
    assert list(temporary.glob("mds-upload-*/shard*"))
    killed.kill()
    killed.wait()
    assert start_light(upload, "s3://bucket/after", env=variables).wait() == 0
    assert not list(temporary.glob("mds-upload-*"))


def test_merging_again_keeps_what_was_appended(mds):
    def convert(number, flags):
        mds(f"convert - --format json {flags}", input=lines([{"id": number}]).encode())

    convert(0, "--out out/a")
    mds("merge out")
    convert(1, "--out out --append")
    convert(2, "--out out/b")
    mds("merge out")
    merge_index(mds.folder / "out")
    assert mds.rows() == [{"id": 0}, {"id": 1}, {"id": 2}]

    with pytest.raises(ValueError, match=r"lists 1 shard\(s\) beside it"):
        merge_index([str(mds.folder / "out/b/index.json")], mds.folder / "out")
    (mds.folder / "out/index.json").unlink()
    mds("merge out")
    assert "shard.00001.mds is in no index" in mds.told


def test_resuming_an_append_adds_its_records_once(mds):
    with MDSWriter(out=mds.folder / "out", columns={"id": "int"}) as writer:
        writer.write({"id": 0})
    for number in [1, 2]:
        mds.put(f"{number}.jsonl", lines([{"id": number}]))
        # As a kill before the first journal leaves it.
        mds(f"convert {number}.jsonl --out out --append --resume")
    assert mds.run("convert 1.jsonl --out out --append --resume") == 1
    assert "has been appended to it already" in mds.told
    os.utime(mds.folder / "2.jsonl", (0, 0))
    assert mds.run("convert 2.jsonl --out out --append --resume") == 1
    assert "If this is another, leave out --resume" in mds.told
    assert mds.rows() == [{"id": 0}, {"id": 1}, {"id": 2}]


def test_an_append_that_cannot_read_the_settings_does_not_guess_them(mds, served, bucket):
    write_numbers(bucket / "data", compression="gz")
    before = json.loads((bucket / "data/index.json").read_text())
    served.fault = lambda asked: asked.name == "index.json" and not asked.earlier and 503
    line = "convert - --format json --out s3://bucket/data --append --retries 0"
    assert mds.run(line, input=b'{"id": 1, "text": ""}') == 1 and "503" in mds.told
    assert json.loads((bucket / "data/index.json").read_text()) == before

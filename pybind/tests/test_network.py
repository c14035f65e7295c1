"""A server that fails. Each case ends in the right samples, or in an error that says why."""

import random
import threading
import time

import pytest

from mds_streaming import MDSWriter, StreamingDataset
from mds_streaming.storage import CloudDownloader
from servers import NOWHERE
from support import ALL, COLUMNS, files, ids, sample, wait_until, write_numbers

BROKEN_CONNECTIONS = ["reset", "stall", "half, then close", "half, then reset", "half, then stall"]


@pytest.fixture(params=["http", "s3"])
def url(request, served, aws_keys, monkeypatch):
    """The served folder, by each of the two ways in which Rust reads."""
    monkeypatch.setenv("S3_ENDPOINT_URL", served.url)
    served.root, name = served.root.parent, served.root.name
    return f"{served.url}/{name}" if request.param == "http" else f"s3://{name}"


@pytest.fixture
def data(served, url):
    return served.root / url.rpartition("/")[2]


def read(url, cache, **options):
    options = {"batch_size": 1, "download_timeout": 0.5, **options}
    return StreamingDataset(remote=url, local=cache, **options)


@pytest.mark.parametrize("fault", [500, 503, 429, *BROKEN_CONNECTIONS])
def test_a_fault_that_passes_is_not_noticed(served, url, data, cache, fault):
    write_numbers(data, 30, compression="zstd")
    served.fault = lambda it: not it.earlier and fault
    assert ids(read(url, cache, download_timeout=0.5, download_retry=3)) == ALL[:30]


@pytest.mark.parametrize(
    ("fault", "error", "cause"),
    [
        (400, OSError, "400 Bad Request"),
        ((503, b"<Error><Code>SlowDown</Code></Error>"), OSError, r"503 .*\(SlowDown\)"),
        (403, PermissionError, "403 Forbidden"),
        ("reset", OSError, "connection"),
        ("stall", TimeoutError, "no progress for 500ms"),
        ("half, then close", OSError, "connection failed"),
        ("half, then stall", TimeoutError, "no progress for 500ms"),
    ],
)
def test_a_fault_that_lasts_is_told(served, url, data, cache, fault, error, cause):
    write_numbers(data)
    served.fault = lambda it: it.name == "shard.00003.mds" and fault
    dataset, seen = read(url, cache, download_retry=1), []
    with pytest.raises(error, match=rf"{url}/shard.00003.mds: .*{cause}.*after 2 attempts"):
        seen.extend(dataset)
    assert ids(seen) == ALL[: dataset.sample_offset_per_shard[3]]
    assert served.shard_gets()["shard.00003.mds"] <= 4
    assert "shard.00003.mds" not in files(cache)


def test_a_server_that_is_not_there_is_told(cache):
    with pytest.raises(OSError, match=rf"{NOWHERE}/index.json: can't connect: Connection refused"):
        read(f"http://{NOWHERE}", cache, download_retry=0)


@pytest.mark.parametrize(
    ("fault", "written", "cause"),
    [
        ("garble", {"hashes": []}, "can't hold the offsets"),
        ("flip", {}, "Checksum failure"),
        ("garble", {"compression": "zstd"}, "can't be decompressed"),
        ("flip", {"compression": "zstd"}, "can't be decompressed"),
        ("flip", {"hashes": ["sha1"]}, "Checksum failure"),
    ],
)
def test_a_damaged_shard_is_fetched_again_and_never_kept(served, cache, fault, written, cause):
    write_numbers(served.root, 30, **written)
    options = {"validate_hash": "sha1"} if written.get("hashes") else {}
    served.fault = lambda it: it.name != "index.json" and fault
    with pytest.raises(ValueError, match=rf"{served.url}/shard.00000.mds.*3 attempts.*{cause}"):
        read(served.url, cache, **options)[0]
    assert list(files(cache)) == ["index.json"]
    served.counts.clear()
    served.fault = lambda it: it.name != "index.json" and not it.earlier and fault
    assert ids(read(served.url, cache, **options)) == ALL[:30]


BLOB = random.Random(0).randbytes(9_000_000)


def write_blob(folder):
    with MDSWriter(out=folder, columns={"blob": "bytes"}) as writer:
        writer.write({"blob": BLOB})


def test_a_large_shard_comes_over_several_connections_at_once(served, url, data, cache):
    write_blob(data)
    together = threading.Barrier(3, timeout=20)
    served.fault = lambda it: it.name != "index.json" and it.earlier and together.wait() is None
    assert read(url, cache, download_timeout=30)[0]["blob"] == BLOB
    assert served.shard_gets().total() == 4
    assert served.shard_bytes() == (data / "shard.00000.mds").stat().st_size


def test_a_broken_download_goes_on_from_where_it_was(served, url, data, cache):
    write_blob(data)
    served.fault = lambda it: it.name != "index.json" and it.earlier < 8 and "half, then close"
    assert read(url, cache, download_retry=1, download_timeout=30)[0]["blob"] == BLOB
    assert served.shard_bytes() < len(BLOB) * 1.2


def test_a_file_that_changes_in_mid_download_is_not_pieced_together(served, url, data, cache):
    write_blob(data)
    served.fault = lambda it: it.earlier == 1 and (data / it.name).touch()
    with pytest.raises(OSError, match="changed while it was being fetched"):
        read(url, cache, download_timeout=30)[0]


def test_the_timeout_is_for_silence_and_not_for_slowness(served, url, data, cache):
    write_numbers(data, 1000, size_limit=None)
    served.rate = 20_000
    assert read(url, cache, download_retry=0)[999] == sample(999)


@pytest.mark.parametrize("fault", [None, "half, then close", "half, then reset"])
def test_a_server_without_ranges_or_lengths_will_do(served, cache, fault):
    write_blob(served.root)
    served.is_primitive = True
    served.fault = lambda it: it.name != "index.json" and not it.earlier and fault
    assert read(served.url, cache, download_timeout=30)[0]["blob"] == BLOB


def test_what_a_downloader_raises_in_prefetch_reaches_the_caller_as_itself(numbers, cache):
    class OutOfCredit(Exception):
        pass

    class Metered(CloudDownloader):
        _client_identifier, clean_up = staticmethod(lambda: "metered"), lambda _: None

        def _download_file_impl(self, remote, local, timeout):
            if remote.endswith("shard.00001.mds"):
                time.sleep(0.1)
                raise OutOfCredit("pay first")
            CloudDownloader.direct_download(remote.removeprefix("metered://"), local)

    with pytest.raises(OutOfCredit, match=r"pay first.*metered://.*shard.00001.mds"):
        list(read(f"metered://{numbers}", cache, download_retry=0))


@pytest.fixture
def bucket(served, aws_keys, monkeypatch):
    monkeypatch.setenv("S3_ENDPOINT_URL", served.url)
    return served.root / "bucket"


@pytest.mark.parametrize("fault", [500, "reset"])
def test_an_upload_is_tried_again(served, bucket, numbers, fault):
    served.fault = lambda it: it.method == "PUT" and not it.earlier and fault
    write_numbers("s3://bucket")
    assert files(bucket) == files(numbers)


def test_after_a_failed_upload_there_is_no_index_and_the_shard_stays(served, bucket, tmp_path):
    write_numbers("s3://bucket", first=500)
    served.fault = lambda it: it.method == "PUT" and it.name == "shard.00007.mds" and 503
    with pytest.raises(OSError, match=r"s3://bucket/shard.00007.mds: .*503.*after 1 attempt"):
        write_numbers((tmp_path / "local", "s3://bucket"), retry=0, exist_ok=True)
    assert "index.json" not in files(bucket)
    assert list(files(tmp_path / "local")) == ["shard.00007.mds"]


def test_the_parts_of_a_failed_upload_are_aborted(served, bucket):
    begun = b"<InitiateMultipartUploadResult><UploadId>7</UploadId></InitiateMultipartUploadResult>"
    answers = {"POST": (200, begun), "PUT": 500, "DELETE": 204}
    served.fault = lambda it: answers.get(it.method)
    with (
        pytest.raises(OSError, match="500"),
        MDSWriter(out="s3://bucket", columns={"blob": "bytes"}, retry=0) as writer,
    ):
        writer.write({"blob": BLOB})
    assert [it.query for it in served.requests if it.method == "DELETE"] == [{"uploadId": "7"}]


def test_a_writer_that_outruns_its_uploads_waits(served, bucket, tmp_path):
    gate, written = threading.Event(), []
    served.fault = lambda it: it.method == "PUT" and not gate.wait(60)
    out = (tmp_path / "local", "s3://bucket")

    def write():
        with MDSWriter(out=out, columns=COLUMNS, size_limit=600, max_workers=2) as writer:
            for number in range(1000):
                written.append(writer.write(sample(number)))

    thread = threading.Thread(target=write)
    thread.start()
    wait_until(lambda: sum(it.method == "PUT" for it in served.requests) == 2)
    time.sleep(0.2)
    assert len(files(tmp_path / "local")) == 2 and len(written) < 50
    gate.set()
    thread.join()
    assert ids(read(str(bucket), tmp_path / "cache")) == list(range(1000))


def test_a_writer_shows_its_uploads_on_request(bucket, capsys):
    write_numbers("s3://bucket", progress_bar=True)
    assert capsys.readouterr().err.endswith("\rUploaded 8 shards (0.0 MB)\n")

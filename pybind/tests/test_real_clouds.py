"""What real clouds do and emulators don't: throttling, outages, redirects, TLS and odd answers."""

import gzip
import os
import random
import ssl
import subprocess
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from mds_streaming import MDSWriter, StreamingDataset
from servers import vendors
from servers.web import Handler, Server
from support import ALL, files, ids, result_of, start_light, write_numbers

BLOB = random.Random(0).randbytes(20_000_000)


def read(url, cache, **options):
    return StreamingDataset(remote=url, local=cache, batch_size=1, **options)


@pytest.mark.parametrize(
    "refusal",
    [(429, b"", {"Retry-After": 2}), (429, b"", {"RateLimit": '"resolvers";r=0;t=2'})],
)
def test_a_server_says_how_long_to_wait(served, open_served, monkeypatch, caplog, refusal):
    monkeypatch.setenv("MDS_OUTAGE_SECONDS", "60")
    write_numbers(served.root, 10)
    times = []
    served.fault = lambda it: times.append(time.monotonic()) or (len(times) == 1 and refusal)
    assert ids(open_served()) == ALL[:10]
    assert times[1] - times[0] >= 2 and "fewer requests are made at once" in caplog.text


@pytest.mark.parametrize("fault", [503, 500, "reset"])
def test_throttling_and_outages_outlast_the_retries(served, open_served, monkeypatch, fault):
    monkeypatch.setenv("MDS_OUTAGE_SECONDS", "60")
    write_numbers(served.root, 30)
    dataset = open_served(download_retry=1)
    served.fault = lambda it: it.name == "shard.00001.mds" and it.earlier < 3 and fault
    assert ids(dataset) == ALL[:30]


@pytest.mark.parametrize("fault", [503, 500])
def test_an_outage_that_lasts_ends_in_an_error(served, open_served, monkeypatch, fault):
    monkeypatch.setenv("MDS_OUTAGE_SECONDS", "1.5")
    write_numbers(served.root, 30)
    dataset = open_served(download_retry=1)
    served.fault = lambda it: it.name == "shard.00001.mds" and fault
    with pytest.raises(OSError, match=rf"shard.00001.mds: .*{fault}"):
        dataset[20]


def test_a_budget_that_is_no_number_is_refused(served, open_served, monkeypatch):
    monkeypatch.setenv("MDS_OUTAGE_SECONDS", "ten")
    with pytest.raises(ValueError, match="MDS_OUTAGE_SECONDS must be a number"):
        open_served()


@pytest.mark.parametrize("expires", [False, True])
def test_the_hub_resolves_a_file_once_until_that_expires(tmp_path, cache, monkeypatch, expires):
    with MDSWriter(out=tmp_path / "hub", columns={"blob": "bytes"}) as writer:
        writer.write({"blob": BLOB})
    with Server(tmp_path / "hub", vendors.Hub) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_TOKEN", "dummy-token")
        dataset = read("hf://datasets/owner/data", cache)
        hub.requests.clear(), hub.counts.clear()
        hub.fault = lambda it: expires and "/cdn/" in it.path and it.earlier == 1 and 403
        dataset.prepare_shard(0)
        paths = [it.path for it in hub.requests if it.name.startswith("shard.")]
        assert dataset[0]["blob"] == BLOB
    assert sum("/resolve/" in path for path in paths) == 1 + expires and len(paths) > 4


@pytest.mark.parametrize("revision", ["refs/convert/parquet", "refs/pr/7"])
def test_the_hubs_own_revisions_are_read(tmp_path, cache, monkeypatch, revision):
    write_numbers(tmp_path / "hub/data", 10)
    with Server(tmp_path / "hub", vendors.Hub) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_TOKEN", "dummy-token")
        assert ids(read(f"hf://datasets/owner/data@{revision}/data", cache)) == ALL[:10]
    assert hub.requests[0].path == f"/datasets/owner/data/resolve/{revision}/data/index.json"


def self_signed(folder, is_authority, name="IP:127.0.0.1"):
    folder.mkdir()
    pem, kind = folder / "server.pem", f"basicConstraints=critical,CA:{str(is_authority).upper()}"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    extensions = ["-addext", f"subjectAltName={name}", "-addext", kind]
    outputs = ["-keyout", pem, "-out", pem]
    subprocess.run([*request, *extensions, *outputs], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    return pem, tls


@pytest.mark.parametrize(
    ("is_authority", "source"),
    [(False, "variable"), (True, "variable"), (True, "profile"), (True, "folder")],
)
def test_tls_takes_what_boto3_takes(
    numbers, cache, tmp_path, aws_keys, monkeypatch, is_authority, source
):
    pem, tls = self_signed(tmp_path / "certificates", is_authority)
    with Server(tmp_path, tls=tls) as server:
        monkeypatch.setenv("S3_ENDPOINT_URL", server.url)
        with pytest.raises(OSError, match="invalid peer certificate"):
            read("s3://numbers", cache, download_retry=0)
        (tmp_path / "config").write_text(f"[default]\nca_bundle = {pem}\n")
        name, value = {
            "variable": ("AWS_CA_BUNDLE", pem),
            "profile": ("AWS_CONFIG_FILE", tmp_path / "config"),
            "folder": ("REQUESTS_CA_BUNDLE", pem.parent),
        }[source]
        monkeypatch.delenv("AWS_CA_BUNDLE", raising=False)
        monkeypatch.setenv(name, str(value))
        assert ids(read("s3://numbers", cache)) == ALL


def test_a_trusted_certificate_serves_only_its_own_host(numbers, cache, tmp_path, monkeypatch):
    pem, tls = self_signed(tmp_path / "certificates", True, "DNS:other.invalid")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(pem))
    with Server(numbers, tls=tls) as server, pytest.raises(OSError, match="not valid for name"):
        read(server.url, cache, download_retry=0)


ENDPOINTS = Path(__file__).parents[2] / "store/src/cloud/aws/endpoints.txt"


@pytest.mark.parametrize("line", ENDPOINTS.read_text().splitlines()[1:])
def test_botocore_agrees_with_our_table_of_endpoints(aws_keys, monkeypatch, line):
    from botocore.session import Session

    class NotSent(BaseException):
        pass

    def keep_back(request, **_):
        raise NotSent(urlsplit(request.url).hostname)

    bucket, region, switches, host = line.split()
    monkeypatch.setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true")
    for switch in ["fips", "dualstack"]:
        monkeypatch.setenv(f"AWS_USE_{switch.upper()}_ENDPOINT", str(switch in switches))
    client = Session().create_client("s3", region)
    client.meta.events.register("before-send", keep_back)
    with pytest.raises(NotSent) as kept:
        client.get_object(Bucket=bucket, Key="index.json")
    assert kept.value.args == (host,)


class Transcoding(Handler):
    """Google's way with objects that are stored gzip-encoded: unzipped, whole, and of no length."""

    def send_file(self, file):
        data = file.read_bytes()
        stored = {"x-goog-stored-content-length": len(gzip.compress(data)), "ETag": 'W/"1"'}
        self.send_head(200, {"Transfer-Encoding": "chunked", **stored})
        if self.command != "HEAD":
            self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(data), data))


def test_objects_that_google_stores_gzipped_are_read(tmp_path, cache):
    write_numbers(tmp_path / "bucket", 100_000, size_limit=None)
    with Server(tmp_path, Transcoding) as server:
        options = {"endpoint_url": server.url, "token": "dummy-token"}
        assert ids(read("gs://bucket", cache, storage_options=options)) == [*range(100_000)]


def test_a_mounted_bucket_without_renames_is_written(numbers, tmp_path, libc_shim):
    mount = tmp_path / "mount"
    environment = {**libc_shim, "SHIM_BUCKET": str(mount)}
    code = "write_numbers(sys.argv[1]); print(0)"
    result_of(start_light(code, mount / "data", env=environment))
    assert files(mount / "data") == files(numbers)


def test_convert_writes_to_a_mounted_bucket(mds, libc_shim):
    mds.put("in.jsonl", "".join(f'{{"id": {number}}}\n' for number in range(500)))
    out = mds.folder / "out"
    mds(f"convert in.jsonl --out {out} --size-limit 1kb", SHIM_BUCKET=str(out), **libc_shim)
    assert [row["id"] for row in mds.rows()] == [*range(500)]
    assert not [name for name in os.listdir(out) if name.startswith(".")]

"""Every kind of storage, as a fixture that gives an empty folder in it.

Each can also be filled and looked into without our code: through its own SDK, or on disk.
"""

import os
import shutil
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from mds_streaming.storage import CloudDownloader, CloudUploader
from mds_streaming.storage.upload import UPLOADERS
from servers import programs, vendors
from servers.programs import AZURE_ACCOUNT, AZURE_KEY, KEY_ID, SECRET
from servers.web import Server

#: A folder's name that needs escaping in every protocol.
FOLDER = "a b+c=é"


@dataclass
class Backend:
    url: str
    #: Each file's bytes, by name.
    contents: Callable[[], dict]
    add: Callable[[str, bytes], None]
    options: dict = field(default_factory=dict)

    def fill(self, folder):
        for path in Path(folder).iterdir():
            self.add(path.name, path.read_bytes())


def on_disk(url, folder, **options):
    def contents():
        paths = (path for path in folder.rglob("*") if path.is_file())
        return {str(path.relative_to(folder)): path.read_bytes() for path in paths}

    def add(name, data):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)

    return Backend(url, contents, add, options)


def s3_client(endpoint, region="us-east-1"):
    import boto3

    keys = {"aws_access_key_id": KEY_ID, "aws_secret_access_key": SECRET}
    return boto3.client("s3", endpoint_url=endpoint, region_name=region, **keys)


def in_bucket(scheme, client, **options):
    bucket = uuid.uuid4().hex
    client.create_bucket(Bucket=bucket)

    def contents():
        keys = [it["Key"] for it in client.list_objects_v2(Bucket=bucket).get("Contents", [])]
        bodies = {key: client.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}
        return {key.removeprefix(f"{FOLDER}/"): body for key, body in bodies.items()}

    def add(name, data):
        client.put_object(Bucket=bucket, Key=f"{FOLDER}/{name}", Body=data)

    return Backend(f"{scheme}://{bucket}/{FOLDER}", contents, add, options)


def in_container(scheme, endpoint, monkeypatch):
    from azure.storage.blob import ContainerClient

    monkeypatch.setenv("AZURE_ACCOUNT_NAME", AZURE_ACCOUNT)
    monkeypatch.setenv("AZURE_ACCOUNT_ACCESS_KEY", AZURE_KEY)
    credential = {"account_name": AZURE_ACCOUNT, "account_key": AZURE_KEY}
    client = ContainerClient(endpoint, uuid.uuid4().hex, credential)
    client.create_container()

    def contents():
        blobs = {name: client.download_blob(name).readall() for name in client.list_blob_names()}
        return {name.removeprefix(f"{FOLDER}/"): blob for name, blob in blobs.items()}

    def add(name, data):
        client.upload_blob(f"{FOLDER}/{name}", data, overwrite=True)

    url = f"{scheme}://{client.container_name}/{FOLDER}"
    return Backend(url, contents, add, {"endpoint_url": endpoint})


@pytest.fixture(scope="session")
def moto_url(tmp_path_factory):
    with programs.moto(tmp_path_factory.mktemp("moto")) as port:
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def minio_url(tmp_path_factory):
    with programs.minio(tmp_path_factory.mktemp("minio")) as port:
        url = f"http://127.0.0.1:{port}"
        # It listens a moment before it serves.
        for _ in range(100):
            try:
                s3_client(url, "eu-west-3").list_buckets()
                break
            except Exception:
                time.sleep(0.1)
        yield url


@pytest.fixture(scope="session")
def azurite_url(tmp_path_factory):
    with programs.azurite(tmp_path_factory.mktemp("azurite")) as port:
        yield f"http://127.0.0.1:{port}/{AZURE_ACCOUNT}"


@pytest.fixture
def sftp_server(tmp_path_factory):
    """Its address, and the folder with its `data`, its `known_hosts` and the key `user`.

    It lives for one test, since rclone keeps waking to empty its short cache of listings.
    """
    from paramiko import ECDSAKey

    folder, keys = tmp_path_factory.mktemp("sftp"), {}
    for name in ["host", "user"]:
        key = ECDSAKey.generate()
        key.write_private_key_file(folder / name)
        keys[name] = f"{key.get_name()} {key.get_base64()}\n"
    (folder / "user.pub").write_text(keys["user"])
    with programs.sftp(folder) as port:
        (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {keys['host']}")
        yield f"127.0.0.1:{port}", folder


@pytest.fixture
def aws_keys(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)


@pytest.fixture
def folder(tmp_path):
    return on_disk(f"file://{tmp_path}/{FOLDER}", tmp_path / FOLDER)


@pytest.fixture
def s3_on_moto(moto_url, aws_keys, monkeypatch):
    monkeypatch.setenv("S3_ENDPOINT_URL", moto_url)
    return in_bucket("s3", s3_client(moto_url))


@pytest.fixture
def s3_on_minio(minio_url):
    """It checks signatures, and is in another region than we are told."""
    keys = {"access_key_id": KEY_ID, "secret_access_key": SECRET}
    return in_bucket("s3", s3_client(minio_url, "eu-west-3"), endpoint_url=minio_url, **keys)


@pytest.fixture
def gs_by_hmac_on_moto(moto_url, monkeypatch):
    monkeypatch.setenv("GCS_KEY", KEY_ID)
    monkeypatch.setenv("GCS_SECRET", SECRET)
    return in_bucket("gs", s3_client(moto_url), endpoint_url=moto_url)


@pytest.fixture
def gs_by_token_on_moto(moto_url):
    return in_bucket("gs", s3_client(moto_url), endpoint_url=moto_url, token="dummy-token")


@pytest.fixture
def azure(azurite_url, monkeypatch):
    return in_container("azure", azurite_url, monkeypatch)


@pytest.fixture
def azure_dl(azurite_url, monkeypatch):
    return in_container("azure-dl", azurite_url, monkeypatch)


@pytest.fixture
def sftp(sftp_server, monkeypatch):
    (address, home), path = sftp_server, f"{uuid.uuid4().hex}/{FOLDER}"
    monkeypatch.setenv("COMPOSER_SFTP_KEY_FILE", str(home / "user"))
    monkeypatch.setenv("COMPOSER_SFTP_KNOWN_HOSTS_FILE", str(home / "known_hosts"))
    return on_disk(f"sftp://me@{address}/{path}", home / "data" / path)


@pytest.fixture
def web(tmp_path):
    with Server(tmp_path / "served") as server:
        yield on_disk(f"{server.url}/{FOLDER}?signature=dummy", server.root / FOLDER)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Server(tmp_path / "served", vendors.Hub) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_TOKEN", "dummy-token")
        yield on_disk(f"hf://datasets/owner/data/{FOLDER}", server.root / FOLDER)


@pytest.fixture
def oci(tmp_path):
    from paramiko import RSAKey

    RSAKey.generate(2048).write_private_key_file(tmp_path / "key")
    lines = ["[DEFAULT]", "user=ocid1.user.oc1..dummy", "tenancy=ocid1.tenancy.oc1..dummy"]
    lines += [f"fingerprint={':'.join(['00'] * 16)}", f"key_file={tmp_path}/key"]
    (tmp_path / "config").write_text("\n".join([*lines, "region=us-ashburn-1"]))
    with Server(tmp_path / "served", vendors.Oci) as server:
        options = {"config_file": str(tmp_path / "config"), "endpoint_url": server.url}
        yield on_disk(f"oci://bucket/{FOLDER}", server.root / FOLDER, **options)


@pytest.fixture
def databricks_root(tmp_path, monkeypatch):
    with Server(tmp_path / "served", vendors.Databricks) as server:
        monkeypatch.setenv("DATABRICKS_HOST", server.url)
        monkeypatch.setenv("DATABRICKS_TOKEN", "dummy-token")
        yield server.root


@pytest.fixture
def dbfs(databricks_root):
    return on_disk(f"dbfs:/{FOLDER}", databricks_root / FOLDER)


@pytest.fixture
def volume(databricks_root):
    return on_disk(f"dbfs:/Volumes/c/s/v/{FOLDER}", databricks_root / "Volumes/c/s/v" / FOLDER)


@pytest.fixture
def fsspec(tmp_path):
    return on_disk(f"local://{tmp_path}/{FOLDER}", tmp_path / FOLDER)


class OwnDownloader(CloudDownloader):
    @staticmethod
    def _client_identifier():
        return "own"

    def clean_up(self):
        pass

    def _download_file_impl(self, remote, local, timeout):
        shutil.copy(remote.removeprefix("own://"), local)


class OwnUploader(CloudUploader):
    def upload_file(self, filename):
        os.makedirs(self.remote.removeprefix("own://"), exist_ok=True)
        shutil.copy(os.path.join(self.local, filename), self.remote.removeprefix("own://"))
        self.clear_local(os.path.join(self.local, filename))


@pytest.fixture
def own_classes(tmp_path, monkeypatch):
    monkeypatch.setitem(UPLOADERS, "own", "OwnUploader")
    return on_disk(f"own://{tmp_path}/{FOLDER}", tmp_path / FOLDER)


@pytest.fixture
def backend(request):
    return request.getfixturevalue(request.param)


def on_backends(but=()):
    """Runs a test on each back end. Those that need a server or a large SDK are marked."""
    light = ["folder", "s3_on_moto", "gs_by_hmac_on_moto", "gs_by_token_on_moto", "web", "hub"]
    light += ["fsspec", "own_classes"]
    names = [*light, "s3_on_minio", "azure", "azure_dl", "sftp", "oci", "dbfs", "volume"]
    marks = {name: [] if name in light else pytest.mark.integration for name in names}
    cases = [pytest.param(name, marks=marks[name]) for name in names if name not in but]
    return pytest.mark.parametrize("backend", cases, indirect=True)

"""Fixtures for upstream's tests. Every cloud is a moto server on loopback, or a closed port."""

import os
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from urllib.request import urlopen

import boto3
import numpy as np
import pytest
from tests.common.distributed import DistributedTest, run_in_ranks

from servers import keep_to_loopback, programs

MY_BUCKET = "streaming-test-bucket"

# The test files import these addresses, so the server starts with this module.
_SERVERS = ExitStack()
keep_to_loopback(os.environ, tempfile.mkdtemp())
GCS_URL = R2_URL = f"http://127.0.0.1:{_SERVERS.enter_context(programs.moto(tempfile.mkdtemp()))}"
os.environ.update(
    dict.fromkeys(["AWS_ENDPOINT_URL", "S3_ENDPOINT_URL", "STORAGE_EMULATOR_HOST"], R2_URL),
    AWS_ACCESS_KEY_ID=programs.KEY_ID,
    AWS_SECRET_ACCESS_KEY=programs.SECRET,
    AWS_DEFAULT_REGION="us-east-1",
    MDS_OUTAGE_SECONDS="0",
    PYSPARK_PYTHON=sys.executable,
    PYSPARK_SUBMIT_ARGS="--conf spark.ui.enabled=false pyspark-shell",
    SPARK_LOCAL_IP="127.0.0.1",
    SPARK_LOCAL_HOSTNAME="localhost",
)


def pytest_configure(config):
    config.add_cleanup(_SERVERS.close)
    for marker in ["remote", "world_size"]:
        config.addinivalue_line("markers", marker)
    if os.environ["SUITE_SUBJECT"] == "ours":
        config.pluginmanager.register(import_module("tests.verdict"))


def pytest_ignore_collect(collection_path):
    """Upstream's own clients for Google, Azure and the Hub can't be kept to loopback."""
    uses_clouds = {"test_download.py", "test_upload.py", "test_streaming_remote.py"}
    if os.environ["SUITE_SUBJECT"] == "upstream" and collection_path.name in uses_clouds:
        return True


def pytest_pyfunc_call(pyfuncitem):
    if isinstance(pyfuncitem.instance, DistributedTest):
        marker = pyfuncitem.get_closest_marker("world_size")
        arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
        size = marker.args[0] if marker else pyfuncitem.instance.world_size
        run_in_ranks(partial(pyfuncitem.obj, **arguments), size)
        return True


def _new_paths(*names):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield tuple(str(Path(folder, name)) for name in names)


@pytest.fixture
def local_remote_dir():
    yield from _new_paths("local", "remote")


@pytest.fixture
def compressed_local_remote_dir():
    yield from _new_paths("compressed", "local", "remote")


@pytest.fixture(autouse=True)
def _seed():
    """Some cases draw their own input, and fail on some draws whatever the library."""
    np.random.seed(0)


@pytest.fixture
def s3_client():
    client = boto3.client("s3")
    client.create_bucket(Bucket=MY_BUCKET)
    yield client
    urlopen(f"{R2_URL}/moto-api/reset", b"").close()


def _with_variables(name, needs_bucket=False, **variables):
    def give(request, monkeypatch):
        if needs_bucket:
            request.getfixturevalue("s3_client")
        for variable, value in variables.items():
            monkeypatch.setenv(variable, value)

    globals()[name] = pytest.fixture(give, name=name)


_HMAC = {"GCS_KEY": programs.KEY_ID, "GCS_SECRET": programs.SECRET}
for _name in ["s3_test", "r2_client", "r2_test", "r2_credentials", "gcs_test"]:
    _with_variables(_name, needs_bucket=True)
_with_variables("gcs_hmac_client", needs_bucket=True, **_HMAC)
_with_variables("gcs_hmac_credentials", **_HMAC)
_with_variables("gcs_service_account_credentials", GOOGLE_APPLICATION_CREDENTIALS="absent.json")
_with_variables("azure_credentials", AZURE_ACCOUNT_NAME="a", AZURE_ACCOUNT_ACCESS_KEY="ZHVtbXk=")
_with_variables("hf_credentials", HF_TOKEN="dummy")
_with_variables("alipan_credentials", ALIPAN_WEB_REFRESH_TOKEN="dummy")

from functools import partial

import pytest

from mds_streaming import StreamingDataset
from servers.web import Bucket, Server
from support import build_shim


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def served(tmp_path):
    """A web server, whose `root` is yet to be filled."""
    with Server(tmp_path / "served") as server:
        yield server


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """An S3 server, at which `s3://bucket/` is the test's folder `bucket`."""
    with Server(tmp_path, Bucket) as server:
        monkeypatch.setenv("S3_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        yield server


@pytest.fixture
def open_served(served, cache):
    return partial(StreamingDataset, remote=served.url, local=cache, batch_size=1)


@pytest.fixture(scope="session")
def libc_shim(tmp_path_factory):
    return build_shim(tmp_path_factory.mktemp("shim"))

"""Settings for every Python test."""

import os
import signal
from contextlib import suppress

import pytest

from servers import keep_to_loopback
from support import STARTED, write_numbers

LAUNCHER_PREFIXES = ("SLURM_", "OMPI_")
LAUNCHER_NAMES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK", "GROUP_RANK")

pytest_plugins = ["backends", "command", "doc_examples"]


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    """Keeps the tests apart from whatever else this machine is running, and from all clouds."""
    os.environ["MDS_STATE_DIR"] = str(tmp_path_factory.mktemp("state"))
    for name in list(os.environ):
        if name in LAUNCHER_NAMES or name.startswith(LAUNCHER_PREFIXES):
            del os.environ[name]
    # Otherwise a server that keeps failing is waited for, for minutes.
    os.environ["MDS_OUTAGE_SECONDS"] = "0"
    keep_to_loopback(os.environ, tmp_path_factory.mktemp("nothing"))


@pytest.fixture(autouse=True)
def _end_processes():
    yield
    while STARTED:
        process = STARTED.pop()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def numbers(tmp_path):
    """A folder with samples 0 to 99, in 8 shards."""
    return write_numbers(tmp_path / "numbers")

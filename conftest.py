"""Settings for every Python test."""

import os

import pytest

LAUNCHER_PREFIXES = ("SLURM_", "OMPI_")
LAUNCHER_NAMES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK", "GROUP_RANK")


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    """Keeps the tests apart from whatever else this machine is running."""
    os.environ["MDS_STATE_DIR"] = str(tmp_path_factory.mktemp("state"))
    for name in list(os.environ):
        if name in LAUNCHER_NAMES or name.startswith(LAUNCHER_PREFIXES):
            del os.environ[name]

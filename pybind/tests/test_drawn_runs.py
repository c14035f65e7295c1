"""A minute of what `make drawn-runs` does for as long as you like."""

import pytest

from drawn_runs import check_run, write_data
from servers.web import Server


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("drawn")
    write_data(root)
    with Server(root) as server:
        yield root, server.url


@pytest.mark.parametrize(
    "first_seed", [0, 5, *(pytest.param(it, marks=pytest.mark.slow) for it in range(10, 60, 5))]
)
def test_a_drawn_run_survives_its_stops(data, first_seed):
    for seed in range(first_seed, first_seed + 5):
        check_run(seed, *data)

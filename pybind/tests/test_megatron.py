"""Our loader in the real functions of Megatron-Core and Megatron-Bridge."""

from pathlib import Path

import numpy as np
import pytest

from documents import write
from forks import run_script

pytestmark = pytest.mark.integration

SCRIPT = Path(__file__).with_name("megatron_run.py")


def run(part, folder):
    """A document's first token tells which it is."""
    rng = np.random.default_rng(0)
    samples = (
        {"input_ids": np.append(first, rng.integers(1, 2048, rng.choice([4, 8, 19])))}
        for first in range(1, 200)
    )
    data = write(folder / "data", {"input_ids": "ndarray:int64"}, samples)
    variables = {"GLOO_SOCKET_IFNAME": "lo", "TORCHDYNAMO_DISABLE": "1"}
    run_script(SCRIPT, part, data, folder / "saved", env=variables)


def test_rank_0s_state_resumes_on_other_ranks_and_those_that_share_get_the_same_rows(tmp_path):
    run("resume", tmp_path)


def test_packed_rows_have_the_loss_of_their_documents_alone(tmp_path):
    run("losses", tmp_path)

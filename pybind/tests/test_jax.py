"""The recipe for JAX, on real processes."""

import os
import re
import socket
import subprocess
import sys

import numpy as np
import pytest

from doc_examples import ROOT
from documents import write
from support import STARTED

pytestmark = pytest.mark.integration

TRAIN = """
import sys
sys.modules["torch"] = None
import functools, pathlib, jax, jax_training
from jax._src.lib import _jax

# Otherwise it would listen at the host's name.
_jax.make_gloo_tcp_collectives = functools.partial(
    _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
)
data, folder, steps, address, rank, ranks = sys.argv[1:]
jax.distributed.initialize(address, int(ranks), int(rank), coordinator_bind_address=address)
jax_training.train(data, pathlib.Path(folder), int(steps))
assert jax_training.train_step._cache_size() == 1
"""

COMPARE = """
import sys, numpy as np, jax, jax_training
from mds_streaming import Pack, StreamingDataset

dataset, weights = StreamingDataset(local=sys.argv[1], batch_size=4), jax_training.first_weights()
weights = jax.device_put(weights)
summed = jax.jit(lambda batch: jax_training.mean_loss(weights, batch) * batch["loss_mask"].sum())

def alone(ids):
    ids, ones = ids[None], np.ones((1, len(ids) - 1), int)
    return {"input_ids": ids[:, :-1], "labels": ids[:, 1:], "loss_mask": ones, "sequence_id": ones,
            "position_ids": ones.cumsum(1) - 1}

due = sum(summed(alone(sample["input_ids"])) for sample in dataset)
batches = dataset.batches(pack=Pack(32, method="best_fit", layout="shifted"))
loss = sum(summed({name: batch[name] for name in jax_training.ARRAYS}) for batch in batches)
np.testing.assert_allclose(loss, due, rtol=1e-5)
"""


@pytest.fixture
def data(tmp_path):
    rng = np.random.default_rng(0)
    samples = ({"input_ids": rng.integers(1, 256, rng.choice([5, 9, 20]))} for _ in range(90))
    return write(tmp_path / "data", {"input_ids": "ndarray:int64"}, samples)


def printed_by(code, each_arguments):
    paths = [f"{os.environ['MDS_TEST_PACKAGES']}/jax", f"{ROOT}/examples", *sys.path]
    variables = os.environ | {"PYTHONPATH": ":".join(paths), "JAX_PLATFORMS": "cpu"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", code, *map(str, own)],
            env=variables,
            start_new_session=True,
            **pipes,
        )
        for own in each_arguments
    ]
    STARTED.extend(processes)
    printed = [process.communicate()[0] for process in processes]
    assert not any(process.returncode for process in processes), printed
    return printed[0]


def losses(data, folder, steps, ranks):
    folder.mkdir(exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    printed = printed_by(TRAIN, [[data, folder, steps, address, it, ranks] for it in range(ranks)])
    return [float(loss) for loss in re.findall(r"^loss (\S+)", printed, re.MULTILINE)]


def test_a_run_of_two_processes_goes_on_in_one(data, tmp_path):
    unbroken = losses(data, tmp_path / "unbroken", 12, 2)
    resumed = losses(data, tmp_path / "run", 5, 2) + losses(data, tmp_path / "run", 12, 1)
    assert len(unbroken) == 12 and resumed == pytest.approx(unbroken, rel=1e-5)


def test_packed_rows_have_the_loss_of_their_documents_alone(data):
    printed_by(COMPARE, [[data]])

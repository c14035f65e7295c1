"""Our loader in torchtitan's real classes."""

import json
from pathlib import Path

import numpy as np
import pytest

from documents import write
from forks import run_ranks, run_script
from mds_streaming import Pack, StreamingDataset

pytestmark = pytest.mark.integration

SCRIPT = Path(__file__).with_name("titan_run.py")


def write_documents(folder, count):
    rng = np.random.default_rng(0)
    samples = ({"input_ids": rng.integers(1, 2048, rng.choice([5, 9, 20]))} for _ in range(count))
    return write(folder / "data", {"input_ids": "ndarray:int64"}, samples)


def test_a_checkpoint_resumes_on_other_ranks_and_those_that_share_get_the_same_rows(tmp_path):
    data = write_documents(tmp_path, 90)
    dataset = StreamingDataset(local=data, shuffle=True, batch_size=4)
    unbroken = dataset.batches(pack=Pack(32), steps=12, count=False)
    due = [sorted(batch["input_ids"].tolist()) for batch in unbroken]

    def rows_after(sharing, steps):
        run_ranks(SCRIPT, "train", data, tmp_path, sharing, steps)
        return [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]

    assert [sorted(one + other) for one, other in zip(*rows_after(1, 5), strict=True)] == due[:5]
    first, second = rows_after(2, 7)
    assert first == second and list(map(sorted, first)) == due[5:]


def test_packed_rows_have_the_loss_of_their_documents_alone(tmp_path):
    # Without a compiler, flex attention takes a plain way.
    run_script(
        SCRIPT, "compare_losses", write_documents(tmp_path, 20), env={"TORCHDYNAMO_DISABLE": "1"}
    )

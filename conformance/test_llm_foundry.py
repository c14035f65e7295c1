"""llm-foundry's callbacks that change the data during a run, with Composer, under `mds run`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mds_streaming import MDSWriter
from support import MDS, installed

#: Each data set's ids. The first two have the same shape.
IDS = {"a": range(12), "b": range(100, 112), "c": range(200, 220)}


def data_of(batches):
    return "".join("abc"[batch[0] // 100] for batch in batches)


# One test, since most of its time goes into importing Composer.
@pytest.mark.integration
def test_a_restart_at_any_point_gives_the_batches_of_an_unbroken_run(tmp_path):
    for name, ids in IDS.items():
        with MDSWriter(out=tmp_path / name, columns={"id": "int"}) as writer:
            for number in ids:
                writer.write({"id": number})
    paths = [installed("composer"), installed("llm-foundry"), os.environ.get("PYTHONPATH")]
    variables = {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1",
    }
    command = [MDS, "run", "--", sys.executable, Path(__file__).with_name("llm_foundry_runs.py")]
    subprocess.run(command, cwd=tmp_path, env=os.environ | variables, check=True)
    runs = json.loads((tmp_path / "runs.json").read_text())

    epochs, tokens = runs["epochs"], runs["tokens"]
    assert data_of(epochs["unbroken"]) == "a" * 6 + "b" * 6 + "c" * 10
    assert data_of(tokens["unbroken"]) == "a" * 4 + "b" * 5 + "c" * 7
    assert {"2-batch", "9-batch", "9-epoch", "12-epoch", "12-iteration"} < set(epochs["restarted"])
    assert {"4-batch", "4-iteration", "7-epoch", "11-batch"} < set(tokens["restarted"])
    for run in [epochs, tokens]:
        assert run["restarted"] == dict.fromkeys(run["restarted"], run["unbroken"])
    for case in ["twice", "warn", "raise", "imported late"]:
        assert runs[case] == epochs["unbroken"], case
    assert runs["mixture restarted"] == runs["mixture"] != epochs["unbroken"]

    assert data_of(runs["swapped"]) == "a" * 2 + "c" * 5
    assert sorted(number for batch in runs["swapped"][2:] for number in batch) == list(IDS["c"])

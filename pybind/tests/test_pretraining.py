"""examples/pretrain.py, on real ranks."""

import contextlib
import runpy
from pathlib import Path

import pytest
import torch.distributed.checkpoint as dcp
import yaml

from forks import offline_hub, run_ranks, run_script
from mds_streaming import AllRanks, StreamingDataset

EXAMPLES = Path(__file__).parents[2] / "examples"
BANNED = list(range(0, 30, 2))


def stages():
    """The job at each start of one run."""
    job = yaml.safe_load((EXAMPLES / "pretrain.yaml").read_text())
    yield job | {"steps": 4}
    job["streams"]["manuals"] = job["streams"]["news"] | {"remote": "corpus/manuals"}
    job["streams"]["web"]["exclude"] = BANNED
    phases = job["mixture"]["phases"]
    phases["4k tokens"] = phases[0]
    phases["8k tokens"] = phases[0] | {"manuals": 50}
    job |= {"pack": job["pack"] | {"length": 192}, "global_batch_size": 4}
    yield job


def losses_in(printed):
    lines = [line.split(": loss ") for line in printed.splitlines() if ": loss " in line]
    return [(name, float(loss)) for name, loss in lines]


@pytest.mark.integration
def test_a_run_that_is_edited_on_its_way_is_the_same_on_any_cluster(tmp_path, monkeypatch):
    run_script(EXAMPLES / "pretrain_corpus.py", tmp_path / "corpus")
    monkeypatch.chdir(tmp_path)
    for name, value in (offline_hub() | {"TMPDIR": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    runs = {(2, 1): [], (1, 2): []}
    for number, (clusters, losses) in enumerate(runs.items()):
        for job, ranks in zip(stages(), clusters, strict=True):
            Path("job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
            losses += losses_in(
                run_ranks(EXAMPLES / "pretrain.py", "job.yaml", number, ranks=ranks)
            )
    one, other = runs.values()
    steps = [name for name, _ in one if name.startswith("step")]
    assert steps == [f"step {step}" for step in range(12)] and len(one) == 12 + 10 + 11
    assert [name for name, _ in one] == [name for name, _ in other]
    assert [loss for _, loss in one] == pytest.approx([loss for _, loss in other], abs=0.005)
    assert all(dict(one)[name] < loss for name, loss in one[4:14])

    functions = runpy.run_path(str(EXAMPLES / "pretrain.py"))
    functions = {"fill_in_the_middle": functions["fill_in_the_middle"]}
    dataset = StreamingDataset.from_config("job.yaml", functions=functions)
    with contextlib.closing(dataset.batches(**dataset.batch_options)) as batches:
        dcp.load({"data": AllRanks(batches)}, checkpoint_id="0/000000012")
    held = [{*map(dataset.id_in_stream, dataset.samples_at(step))} for step in range(12)]
    early, late = set().union(*held[:4]), set().union(*held[4:])
    web, manuals = ({at for stream, at in late if stream == own} for own in [0, 10])
    assert web and not web & set(BANNED) and manuals and all(own[0] < 10 for own in early)
    validation = dataset.held_out()
    assert not {*map(validation.id_in_stream, range(validation.num_samples))} & (early | late)

"""What each release stored still opens, and the examples in its docs still run."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

import files
from backends import s3_client
from checkpoints import TRAINERS
from doc_examples import PAGES, examples
from forks import run_ranks
from mds_streaming import Stream, StreamingDataset
from runs import FIRST_KINDS, RUNS
from support import ALL, joined
from support import files as contents

HERE = Path(__file__).parent
RELEASES = sorted(HERE.glob("release-*"))


def having(path):
    """Runs a test in a copy of each release that has this file."""
    releases = [release.name for release in RELEASES if (HERE / release / path).exists()]
    assert releases, path
    return pytest.mark.parametrize("in_release", releases, indirect=True)


@pytest.fixture
def in_release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(HERE / request.param, tmp_path / "copy"))


@pytest.fixture
def released_bucket(moto_url, aws_keys, monkeypatch):
    monkeypatch.setenv("S3_ENDPOINT_URL", moto_url)
    return s3_client(moto_url)


def recorded(name):
    return json.loads(Path(name).read_text())


def ids_in(dataset):
    return [sample["id"] for sample in dataset]


def good_rows(batches, due):
    """The ids in all places where no bad sample was due."""
    ids = zip(*(joined(batch["id"] for batch in own) for own in [batches, due]), strict=True)
    return [held for held, noisy in ids if noisy // 1000 % 7 != 3]


def mds(*words):
    return subprocess.run([*files.MDS, *words], capture_output=True, text=True, check=True).stdout


#: Those that today's docs still have are run with the docs.
RETIRED = examples([f"compat/{it.name}/examples.md" for it in RELEASES], but=examples(PAGES))


@pytest.mark.parametrize(("language", "code"), RETIRED)
def test_an_example_of_an_earlier_manual_runs(language, code, run_example):
    run_example(language, code)


@having("hashed")
@pytest.mark.parametrize("name", ["plain", "hashed"])
def test_a_data_set_opens(in_release, name):
    assert ids_in(StreamingDataset(local=name, batch_size=1)) == ALL


@having("cache")
def test_a_cache_serves_what_it_has_and_fetches_the_rest(in_release):
    cached = Path("cache/shard.00000.mds").stat()
    dataset = StreamingDataset(remote=f"{files.REMOTE}/plain", local="cache", batch_size=1)
    assert ids_in(dataset) == ALL
    assert dataset.stats()["fetches"] == dataset.num_shards - 1
    assert Path("cache/shard.00000.mds").stat().st_ino == cached.st_ino


@having("shared")
def test_a_shared_cache_serves_every_shard(in_release):
    places = {"remote": f"{files.REMOTE}/hashed", "local": "new", "shared_cache": "shared"}
    dataset = StreamingDataset(**places, batch_size=1)
    assert ids_in(dataset) == ALL
    assert dataset.stats()["shared_cache_hits"] == dataset.num_shards


@having("checkpoints.json")
@pytest.mark.parametrize("kind", FIRST_KINDS)
def test_a_checkpoint_resumes_with_the_same_samples(in_release, kind):
    saved = recorded("checkpoints.json")[kind]
    order = {"batch_size": 4, "shuffle": True, "shuffle_block_size": 20}
    dataset = StreamingDataset(local="hashed", **order, **FIRST_KINDS[kind])
    dataset.load_state_dict(saved["state"])
    assert ids_in(dataset) == saved["ids"]


@having("runs")
@pytest.mark.parametrize("name", RUNS)
def test_a_stopped_run_goes_on_with_the_same_batches(in_release, name):
    for rank, saved in enumerate(recorded(f"runs/{name.replace(' ', '-')}.json")):
        batches = RUNS[name].resume(saved["state"], rank)
        if name == "bad samples":
            # The release took a bad sample's neighbour in its place, again and again.
            due = RUNS["random function"].resume(saved["state"], rank)
            batches, saved["batches"] = (good_rows(it, due) for it in [batches, saved["batches"]])
        assert batches == saved["batches"]


@having("runs")
@pytest.mark.parametrize("name", ["concat", "best_fit", "packed mixture", "packed bad samples"])
def test_the_lanes_of_two_ranks_go_on_with_one(in_release, name):
    ranks = recorded(f"runs/{name.replace(' ', '-')}.json")
    steps = zip(*(rank["batches"] for rank in ranks), strict=True)
    batches = RUNS[name].resume([rank["state"] for rank in ranks], ranks=1)
    assert [sorted(batch["input_ids"]) for batch in batches] == [
        sorted(joined(batch["input_ids"] for batch in step)) for step in steps
    ]


@having("checkpoints")
@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_trainers_checkpoint_goes_on_with_the_same_batches(in_release, trainer):
    run_ranks(HERE / "checkpoints.py", "resume", trainer)


@having("killed")
def test_a_killed_conversion_resumes(in_release):
    files.write_corpus()
    outs = ["killed", "whole"]
    killed, _ = (json.loads(mds(*files.CONVERT, "--out", out, "--json")) for out in outs)
    assert killed["resumed_shards"] > 0
    texts = [[sample["text"] for sample in StreamingDataset(local=out)[:]] for out in outs]
    assert texts[0] == texts[1] and len(texts[0]) == 3000
    assert contents("killed").keys() == contents("whole").keys()


@having("killed-export")
def test_a_killed_export_resumes(in_release):
    assert "an earlier run had written" in mds(*files.EXPORT, "--out", "killed-export")
    assert ids_in(StreamingDataset(local="killed-export", format="json", batch_size=1)) == ALL


@having("killed-derive")
def test_a_killed_derive_makes_only_what_is_missing_and_both_results_join(in_release):
    made = []
    assert files.derive_squares("killed-derive", made.extend)
    assert made == ALL[StreamingDataset(local="plain").samples_per_shard[0] :]
    for folder in ["derived", "killed-derive"]:
        stream = Stream(local="plain", join=[Stream(local=folder)], on="id")
        samples = list(StreamingDataset(streams=[stream], batch_size=1))
        assert samples == [{"id": number, "square": number**2} for number in ALL]


@having("cache-of-tables")
@pytest.mark.parametrize("folder", files.CORPORA)
def test_a_corpus_goes_on_from_its_cache_and_its_saved_index(in_release, released_bucket, folder):
    files.upload(released_bucket, folder)
    saved, dataset = recorded("results.json")["in_place"][folder], files.in_place(folder)
    assert ids_in(dataset[:]) == list(range(60)) and dataset.stats()["fetches"] == 1
    dataset.load_state_dict(saved["state"])
    assert ids_in(dataset) == saved["ids"]


@having("tiled")
def test_tiled_images_give_the_same_crops(in_release):
    assert files.crops() == recorded("results.json")["crops"]
    assert "2 in label: cat, dog" in mds("inspect", "tiled")


@having("seekable")
def test_seekable_shards_are_read_by_range_and_whole(in_release, released_bucket):
    files.upload(released_bucket, "seekable")
    dataset = StreamingDataset(remote=f"s3://{files.BUCKET}/seekable", local="new", batch_size=1)
    assert dataset[77]["filler"] == files.filler(77)
    assert dataset.stats()["ranged_bytes"] > 0 == dataset.stats()["fetches"]
    assert [sample["filler"] for sample in dataset] == [files.filler(number) for number in ALL]

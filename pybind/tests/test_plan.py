"""`mds plan`, against real runs."""

import json
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest

from documents import write
from mds_streaming import Pack, StreamingDataset
from support import MDS, ids, result_of, shown_on_a_terminal, write_index, write_numbers
from test_node import start_node


def flags(options):
    given = [(f"--{name.replace('_', '-')}", value) for name, value in options.items() if value]
    return " ".join(name if value is True else f"{name} {value}" for name, value in given)


def plan(mds, dataset, **options):
    return json.loads(mds(f"plan {dataset} --json {flags(options)}"))


@pytest.fixture
def shards(served):
    """80 shards of about 100 samples."""
    write_numbers(served.root, 8000, size_limit=3100, compression="zstd")


BLOCK = {"shuffle": True, "shuffle_block_size": 600}
JOB = {"ranks": 2, "workers": 2, "batch_size": 5, "epochs": 3}


def bytes_of_run(served, local, options):
    options = {"shuffle": False, "env": {"STEP_TIME": "0.002"}, **options}
    assert len(result_of(start_node(served, local, 2, 2, 3, **options))) == 3 * 8000
    return served.shard_bytes()


@pytest.mark.parametrize(
    "options",
    [
        {"predownload": None},
        {"cache_limit": "100kb"},
        {**BLOCK, "cache_limit": "100kb"},
        {**BLOCK, "cache_limit": "200kb", "shuffle_algo": "py1br"},
        {**BLOCK, "cache_limit": "200kb", "shuffle_algo": "py1s", "num_canonical_nodes": 4},
        {**BLOCK, "cache_limit": "160kb", "compressed_cache": True},
        {**BLOCK, "cache_limit": "100kb", "predownload": 200},
    ],
    ids=flags,
)
def test_the_bytes_are_those_of_a_real_run(mds, served, tmp_path, shards, options):
    # A fixed look-ahead, since a measured one follows the machine's load.
    options = {"predownload": 50, **options}
    (node,) = plan(mds, served.url, **JOB, **options)["nodes"]
    assert not served.shard_gets() and not node["thrashes"]
    fetched = bytes_of_run(served, tmp_path / "cache", options)
    assert node["fetched_bytes"] == pytest.approx(fetched, rel=0.05)


def test_a_measured_look_ahead_fetches_between_the_forecasts_for_quick_and_slow_fetches(
    mds, served, cache, shards
):
    """A slow fetch widens it, and what is fetched early evicts what the next epoch would use."""
    options = {"cache_limit": "100kb"}
    least, most = (
        plan(mds, served.url, **JOB, **options, step_time=0.002, latency=latency)["nodes"][0]
        for latency in [0.0001, 10]
    )
    assert 1.15 * least["fetched_bytes"] < most["fetched_bytes"]
    fetched = bytes_of_run(served, cache, options)
    assert 0.95 * least["fetched_bytes"] <= fetched <= 1.05 * most["fetched_bytes"]


def test_the_bytes_of_a_compressed_cache_that_evicts(mds, served, cache):
    # As an epoch ends, a slow worker may hold one raw shard more, which costs four compressed
    # ones. Of 80 shards that would be 3% each time.
    write_numbers(served.root, 32_000, size_limit=3100, compression="zstd")
    options = {"cache_limit": "280kb", "compressed_cache": True, "predownload": 50}
    (node,) = plan(mds, served.url, ranks=2, workers=2, batch_size=5, epochs=3, **options)["nodes"]
    assert len(result_of(start_node(served, cache, 2, 2, 3, shuffle=False, **options))) == 96_000
    assert max(served.shard_gets().values()) == 3 and min(served.shard_gets().values()) == 1
    assert node["fetched_bytes"] == pytest.approx(served.shard_bytes(), rel=0.05)


@pytest.mark.parametrize("canonical", [2, 8])
def test_each_node_has_its_own_figure(mds, served, tmp_path, canonical):
    write_numbers(served.root, 32_000, size_limit=3100, compression="zstd")
    options = {**BLOCK, "batch_size": 5, "num_canonical_nodes": canonical, "cache_limit": "250kb"}
    options["predownload"] = 200
    for rank, node in enumerate(plan(mds, served.url, nodes=4, **options)["nodes"]):
        place = {"rank": rank, "world_size": 4, "ranks_per_node": 1}
        local = tmp_path / str(rank)
        dataset = StreamingDataset(remote=served.url, local=local, **place, **options)
        assert len(ids(dataset) + ids(dataset)) == 16_000
        assert node["fetched_bytes"] == pytest.approx(served.shard_bytes(), rel=0.05)
        served.sent.clear()


@pytest.mark.parametrize(
    ("name", "epochs"), [("in_an_epoch", 1), ("in_all_epochs", 2), ("with_compressed_cache", 2)]
)
def test_the_least_limit_is_enough_and_not_much_more(mds, served, tmp_path, shards, name, epochs):
    options = {**BLOCK, "batch_size": 5}
    least = plan(mds, served.url, epochs=epochs, **options)["least_cache_limit"][name]

    def repeats(limit):
        places = {"remote": served.url, "local": tmp_path / str(limit), "cache_limit": limit}
        dataset = StreamingDataset(**places, compressed_cache="compressed" in name, **options)
        assert len([it for _ in range(epochs) for it in dataset]) == epochs * 8000
        return dataset.stats()["repeated_fetches"]

    assert repeats(least) == 0 < repeats(int(least * 0.8))


def test_stalls_follow_from_the_bandwidth(mds, tmp_path):
    data = write_index(tmp_path / "data", [1000] * 100)
    job = {"batch_size": 100, "epochs": 1, "latency": "0", "step_time": 0.01}
    fast, slow = (plan(mds, data, bandwidth=it, **job) for it in ["1gb", 12_200])
    assert fast["stall_seconds"] == 0
    # Each shard takes a second to fetch and a tenth to use, and the first wait is no stall.
    assert slow["first_batch_seconds"] == pytest.approx(1, abs=0.5)
    assert slow["stall_seconds"] == pytest.approx(99 * 0.9)
    assert "waits for the network" in mds(f"plan {data} --bandwidth 12200 {flags(job)}")


def test_mixing_is_that_of_the_real_batches(mds, served, shards):
    options = {"batch_size": 50, **BLOCK}
    dataset = StreamingDataset(local=served.root, **options)
    counts = [len({dataset.spanner[it][0] for it in batch["id"]}) for batch in dataset.batches()]
    told = plan(mds, served.root, **options)["mixing"]
    assert told["shards_in_node_batch"] == pytest.approx(sum(counts) / len(counts), rel=0.15)
    assert told["shards_in_node_batch"] < told["shards_in_perfect_batch"] < 50
    assert plan(mds, served.root, batch_size=1)["mixing"]["shards_in_node_batch"] == 1


def test_a_cache_that_is_too_small_is_named(mds, served, shards):
    told = mds(f"plan {served.root} --batch-size 5 --shuffle --cache-limit 60kb")
    assert "fetched again and again" in told and "Raise cache_limit to" in told


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ("--nodes 0", "world_size"),
        ("--nodes 99999999999 --ranks 99999999999", "world_size"),
        ("--nodes 3 --num-canonical-nodes 2", "multiple"),
        ("--epochs 101", "1 to 100"),
        ("--cache-limit 1kb", "cache_limit"),
        ("--step-time 0", "above 0"),
        ("--step-time nan", "step-time"),
        ("--bandwidth fast", "bandwidth"),
        ("--shuffle-block-size 5", "--shuffle"),
        ("--html /dev/null/plan.html", "/dev/null"),
    ],
)
def test_wrong_settings_are_refused(mds, numbers, wrong, cause):
    assert mds.run(f"plan {numbers} --batch-size 2 {wrong}") in (1, 2)
    assert cause in mds.told and "panicked" not in mds.told


def test_the_page_stands_alone_and_keeps_names_as_text(mds, tmp_path):
    odd = "<img src=x onerror='alert(1)'>&amp;\""
    data = write_index(tmp_path / odd, [1000] * 30)
    index = tmp_path / odd / "index.json"
    index.write_text(index.read_text().replace("shard.00007", json.dumps(odd)[1:-1]))
    subprocess.run([MDS, "plan", data, "--batch-size=8", "--html", tmp_path / "page"], check=True)

    tags, texts, page = [], [], HTMLParser()
    page.handle_starttag, page.handle_data = lambda *tag: tags.append(tag), texts.append
    page.feed((tmp_path / "page").read_text())
    names = [name for name, _ in tags]
    assert names.count("svg") == 5 and not {"img", "script", "link"} & set(names)
    assert not {"src", "href"} & {name for _, attributes in tags for name, _ in attributes}
    assert f"Plan for {data}" in texts and any(it.startswith(f"{odd}.mds: steps") for it in texts)
    assert "NaN" not in str(tags)


def test_a_terminal_shows_progress(tmp_path):
    data = write_index(tmp_path / "data", [10_000] * 3000)
    assert b"%" in shown_on_a_terminal([MDS, "plan", data, "--batch-size=8", "--shuffle"])


def test_with_the_forecast_cache_a_packed_job_fetches_little_more_than_once(mds, served, cache):
    lengths = np.random.default_rng(0).lognormal(2, 1, 40_000).astype(int) + 1
    samples = ({"input_ids": np.ones(length, np.uint8)} for length in lengths)
    write(served.root, {"input_ids": "ndarray:uint8"}, samples)
    job = {**BLOCK, "batch_size": 64, "epochs": 1}
    unpacked = plan(mds, served.url, **job)["least_cache_limit"]["in_an_epoch"]
    packed = plan(mds, served.url, **job, lanes=64, length_spread=lengths.std() / lengths.mean())
    limit = packed["least_cache_limit"]["in_an_epoch"]
    assert limit == unpacked + packed["drift_bytes"] > 3 * unpacked

    dataset = StreamingDataset(
        remote=served.url, local=cache, batch_size=64, cache_limit=limit, **BLOCK
    )
    batches = dataset.batches(pack=Pack(32), count=False)
    tokens = sum(batch["input_ids"].sum() for batch in batches)
    stats = dataset.stats()
    assert tokens == lengths.sum() and stats["evictions"] > 0
    assert stats["fetches"] <= 1.1 * dataset.num_shards


@pytest.mark.parametrize(
    "job",
    [
        {"mixture": {"phases": {0: [9, 1], 3000: [1, 1]}, "ramp": True}},
        {"mixture": {"phases": {0: [1, 1]}, "max_epochs": {"b": 0.5}}},
        {"epoch_size": 6000},
        {"batching_method": "stratified"},
        {"batching_method": "per_stream"},
        {"batching_method": "device_per_stream"},
    ],
    ids=str,
)
def test_a_job_files_streams_give_and_fetch_what_was_planned(mds, served, cache, job):
    write_numbers(served.root / "a", 6000, size_limit=3100)
    write_numbers(served.root / "b", 2000, 6000, size_limit=3100)
    streams = {
        name: {"remote": f"{served.url}/{name}", "local": str(cache / name)} for name in "ab"
    }
    job = {
        **job,
        **BLOCK,
        "streams": streams,
        "batch_size": 20,
        "cache_limit": "160kb",
        "predownload": 200,
    }
    forecast = plan(mds, f"--config {mds.put('job.json', json.dumps(job))}", html="plan.html")
    dataset = StreamingDataset.from_config(job)
    read = np.array(ids(dataset) + ids(dataset))
    assert forecast["steps"] == len(read) / 20
    for stream, own, size in zip(
        forecast["streams"], [read < 6000, read >= 6000], [6000, 2000], strict=True
    ):
        assert stream["samples"] == pytest.approx(own.sum(), rel=0.02)
        assert stream["epochs"] == pytest.approx(own.sum() / size, rel=0.02)
    assert forecast["nodes"][0]["fetched_bytes"] == pytest.approx(served.shard_bytes(), rel=0.1)
    assert (mds.folder / "plan.html").read_text().count("<polygon") == 2


def test_a_plan_tells_where_caps_end_the_run(mds):
    write_index(mds.folder / "a", [100] * 10)
    mds.put("job.yaml", "local: a\nbatch_size: 10\nmixture: {phases: {0: [1]}, max_epochs: 2.5}")
    assert "0: 2.50 epochs of its 1,000 samples" in mds("plan --config job.yaml --epochs 9")
    assert "ends at step 250" in mds.told

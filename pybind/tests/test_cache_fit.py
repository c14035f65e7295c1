"""Shuffles that would overfill the cache: fitted where the order is ours, and else warned of."""

import json
import re
from itertools import islice

import pytest

from documents import write
from mds_streaming import Mixture, Pack, Stream, StreamingDataLoader, StreamingDataset
from streams import rows_of, write_stream
from support import ids, joined, write_numbers

#: The data has 60 shards of 12 kB, and a third of that fits.
LIMIT = "250kb"
CLIPS = 600


@pytest.fixture
def opened(served, tmp_path):
    """Opens the clips with an empty cache."""
    with_clips = ({"id": at, "clip": bytes(1200)} for at in range(CLIPS))
    write(served.root, {"id": "int", "clip": "bytes"}, with_clips, size_limit=12_500)
    caches = (tmp_path / f"cache-{at}" for at in range(100))

    def open_clips(**options):
        defaults = {"batch_size": 4, "shuffle": True, "cache_limit": LIMIT}
        return StreamingDataset(remote=served.url, local=next(caches), **defaults | options)

    return open_clips


@pytest.fixture
def mixed(opened):
    return lambda **options: opened(mixture=Mixture({0: [1]}), **options)


def numbers(samples):
    return [sample["id"] for sample in samples]


def copies_fetched(served):
    """Since the last call."""
    stored = sum(path.stat().st_size for path in served.root.glob("shard.*"))
    fetched = served.shard_bytes()
    served.sent.clear()
    return fetched / stored


def warnings_in(caplog):
    return [it.message for it in caplog.records if "`cache_limit`" in it.message]


def place(rank, ranks, per_node=1):
    return {"rank": rank, "world_size": ranks, "ranks_per_node": per_node}


def test_a_mixture_is_fitted_unless_its_block_size_is_given(mixed, served, caplog):
    fitted = mixed()
    order = numbers(fitted)
    assert sorted(order) == list(range(CLIPS)) and not warnings_in(caplog)
    # The first shards of the stream's next epoch are fetched ahead.
    assert 1 <= copies_fetched(served) < 1.2
    assert numbers(mixed(cache_limit=None, shuffle_block_size=fitted.shuffle_block_size)) == order

    default = numbers(mixed(cache_limit=None))
    assert numbers(mixed(cache_limit="1mb")) == default != order
    served.sent.clear()
    assert numbers(islice(mixed(shuffle_block_size=4_000_000), 200)) == default[:200]
    assert copies_fetched(served) > 1.5
    (warning,) = warnings_in(caplog)
    assert "They fit with `shuffle_block_size=" in warning


@pytest.mark.parametrize(("then", "now"), [(LIMIT, None), (LIMIT, 130_001), (None, LIMIT)])
@pytest.mark.parametrize("steps", [0, 20])
def test_a_resume_keeps_the_order_with_another_cache_and_cluster(mixed, then, now, steps):
    whole = numbers(mixed(cache_limit=then))
    batches = mixed(cache_limit=then).batches()
    assert len(list(islice(batches, steps))) == steps
    by_rank = []
    for rank in range(2):
        dataset = mixed(cache_limit=now, batch_size=2, **place(rank, 2))
        dataset.load_state_dict(json.loads(json.dumps(batches.state_dict())))
        by_rank.append(numbers(islice(dataset, 30)))
    assert joined(zip(*by_rank, strict=True)) == whole[4 * steps :][:60]


def test_a_workers_own_state_keeps_the_order_with_another_cache(mixed):
    whole, first, second = numbers(mixed()), mixed(), mixed(cache_limit=None)
    samples = iter(first)
    assert numbers(islice(samples, 8)) == whole[:8]
    second.load_state_dict(first.state_dict())
    assert numbers(second) == whole[8:]


def test_a_state_from_before_the_start_leaves_the_choice_open(mixed):
    dataset = mixed()
    dataset.load_state_dict(StreamingDataLoader(mixed(cache_limit=None), batch_size=4).state_dict())
    assert numbers(dataset) == numbers(mixed())


def test_another_block_size_at_a_resume_is_refused(mixed):
    batches = mixed().batches()
    next(batches)
    with pytest.raises(ValueError, match=r"was in blocks of \d+ and is in blocks of 7"):
        mixed(shuffle_block_size=7).load_state_dict(batches.state_dict())


def test_a_new_limit_in_mid_run_keeps_the_order(mixed):
    changed, unchanged = mixed(epoch_size=40), mixed(epoch_size=40)
    assert numbers(changed) == numbers(unchanged)
    changed.cache_limit = None
    assert numbers(changed) == numbers(unchanged)


def test_ranks_choose_alike_or_are_refused(mixed):
    ranks = [mixed(cache_limit="130kb", **place(rank, 2, 2)) for rank in range(2)]
    assert sorted(joined(map(numbers, ranks))) == list(range(CLIPS))
    assert ranks[0].shuffle_block_size == ranks[1].shuffle_block_size < 100

    with pytest.raises(ValueError, match="free space") as refusal:
        mixed(cache_limit=131_873, **place(0, 2, 2)).batches()
    assert f"`shuffle_block_size={ranks[0].shuffle_block_size}`" in str(refusal.value)
    assert len(numbers(mixed(cache_limit=131_873))) == CLIPS


@pytest.mark.parametrize("read", [numbers, lambda dataset: dataset.batches()])
def test_nodes_never_fit_a_shuffle_each_to_its_own_limit(mixed, read):
    with pytest.raises(ValueError, match="other nodes may have other limits") as refusal:
        read(mixed(cache_limit="130kb", **place(1, 2)))
    block = int(re.search(r"shuffle_block_size=(\d+)", str(refusal.value))[1])
    nodes = [
        mixed(cache_limit=limit, shuffle_block_size=block, **place(rank, 2))
        for rank, limit in enumerate(["1mb", "130kb"])
    ]
    assert sorted(joined(map(numbers, nodes))) == list(range(CLIPS))


def test_plan_trace_and_lookups_agree_with_the_run(mixed, mds, served):
    job = {"remote": str(served.root), "local": "cache", "cache_limit": LIMIT, "shuffle": True}
    job |= {"batch_size": 4, "mixture": {"phases": {"0": [1]}}, "predownload": 20}
    mds.put("job.json", json.dumps(job))
    dataset = mixed(predownload=20)
    looked_up = joined(map(dataset.samples_at, range(20)))
    assert numbers(dataset)[:80] == looked_up
    traced = mds("trace --config job.json --step 0..20 --ids").splitlines()
    assert numbers(map(json.loads, traced)) == looked_up
    plan = json.loads(mds("plan --config job.json --epochs 1 --json"))
    assert plan["fitted_block_size"] == dataset.shuffle_block_size
    assert plan["fetched_bytes"] == pytest.approx(served.shard_bytes(), rel=0.2)
    assert f"{dataset.shuffle_block_size}, fitted to" in mds("plan --config job.json")


def test_a_packed_mixture_is_fitted_as_its_plan_says(mds, served, cache):
    write_stream(served.root, 0, [100] * 600)
    job = {"remote": served.url, "local": str(cache), "cache_limit": "200kb", "shuffle": True}
    job |= {"batch_size": 4, "mixture": {"phases": {"0": [1]}}}
    path = mds.put("job.json", json.dumps(job | {"pack": {"length": 100}, "steps": 100}))
    block = json.loads(mds(f"plan --config {path} --json"))["fitted_block_size"]

    def rows(**options):
        dataset = StreamingDataset.from_config(job, **options)
        return joined(map(rows_of, dataset.batches(pack=Pack(100), steps=20, count=False)))

    assert rows() == rows(cache_limit=None, shuffle_block_size=block) != rows(cache_limit=None)


@pytest.mark.parametrize("algorithm", ["py1e", "py1br", "py1s", "naive"])
def test_upstreams_order_is_kept_and_the_named_settings_fit(opened, caplog, algorithm):
    options = {"shuffle_algo": algorithm}
    dataset, unlimited = opened(**options), opened(cache_limit=None, **options)
    assert numbers(islice(dataset, 4)) and dataset.samples_at(9) == unlimited.samples_at(9)
    assert numbers(islice(dataset, 4))
    (warning,) = warnings_in(caplog)
    named = {name: json.loads(it) for name, it in re.findall(r"`(\w+)=(\S+)`", warning)}
    fitting = opened(**options | named)
    assert sorted(numbers(fitting)) == list(range(CLIPS))
    assert fitting.stats()["repeated_fetches"] == 0 and warnings_in(caplog) == [warning]


@pytest.mark.parametrize("options", [{}, {"where": "id > 3", "count": True}])
def test_the_warning_needs_no_shard(opened, served, caplog, options):
    dataset = opened(download_retry=0)
    for path in served.root.glob("shard.*"):
        path.unlink()
    with pytest.raises(FileNotFoundError):
        next(dataset.batches(**options))
    assert len(warnings_in(caplog)) == 1


def test_shards_that_take_no_room_give_no_warning(served, cache, tmp_path, caplog):
    write_numbers(served.root, 60)
    own = write_numbers(tmp_path / "own", 1000, first=60)
    streams = [Stream(remote=served.url, local=cache), Stream(local=own)]
    dataset = StreamingDataset(streams=streams, cache_limit="8kb", shuffle=True, batch_size=4)
    assert len(ids(dataset)) == 1060 and not warnings_in(caplog)

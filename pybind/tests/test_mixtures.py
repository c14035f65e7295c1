"""Mixtures, as a Python program uses them. Rust's tests have the order's properties."""

import json
import pickle
from collections import Counter
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch
from torchdata.stateful_dataloader import StatefulDataLoader

import specified_mixture
from documents import write
from mds_streaming import Mixture, Pack, Stream, StreamingDataLoader, StreamingDataset
from support import batch_ids, ids, joined, write_numbers

SIZES = {"web": 600, "code": 300, "math": 60}
PHASES = Mixture({0: [6, 3, 1], 400: {"code": 1, "math": 1}, 900: [1, 1, 0]})
STEADY = Mixture({0: [6, 3, 1]})


@pytest.fixture
def mixed(tmp_path):
    """Opens the three streams. A sample's `id` column is its id among them all."""
    first = 0
    for name, size in SIZES.items():
        write_numbers(tmp_path / name, size, first)
        first += size

    def open_mixed(mixture=PHASES, names=SIZES, kind=StreamingDataset, **options):
        streams = [Stream(local=tmp_path / name, name=name) for name in names]
        defaults = {"batch_size": 8, "shuffle": True, "num_canonical_nodes": 2}
        return kind(streams=streams, mixture=mixture, **defaults | options)

    return open_mixed


def stream_of(number):
    return "web" if number < 600 else "code" if number < 900 else "math"


def through_json(state):
    return json.loads(json.dumps(state))


def place(rank, ranks):
    return {"rank": rank, "world_size": ranks, "ranks_per_node": 1, "batch_size": 8 // ranks}


@pytest.mark.parametrize("nodes", [1, 3, 8])
@pytest.mark.parametrize("is_ramp", [False, True])
@pytest.mark.parametrize("method", ["random", "per_stream"])
def test_the_order_is_as_the_docs_specify(mixed, nodes, is_ramp, method):
    phases = {0: [5, 1, 0], 333: [1, 2, 3], 1500: [7, 0.5, 0.25]}
    caps = [None, None, 2.5]
    mixture = Mixture(phases, ramp=is_ramp, max_epochs=caps)
    options = {"num_canonical_nodes": nodes, "shuffle_block_size": 100, "batching_method": method}
    dataset = mixed(mixture, epoch_size=4000, **options)
    shards = np.split(np.arange(960), np.cumsum(dataset.samples_per_shard)[:-1])
    streams = [[own.tolist() for own in shards if stream_of(own[0]) == name] for name in SIZES]
    specified = partial(specified_mixture.order, streams, phases, is_ramp, caps, nodes, 100, 9176)
    read = ids(dataset)
    assert read == list(specified(4000, {0: 8} if method == "per_stream" else None))

    resumed = mixed(mixture, epoch_size=4000, batch_size=14, **options)
    resumed.load_state_dict(through_json(dataset.state_dict(328, False)))
    read = read[:328] + ids(resumed)
    assert read == list(specified(len(read), {0: 8, 328: 14} if method == "per_stream" else None))


def test_cursors_go_on_from_one_iteration_into_the_next(mixed):
    short = mixed(epoch_size=200)
    assert len(short) == 200
    assert [number for _ in range(6) for number in ids(short)] == ids(mixed(epoch_size=1200))


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 3}, {"num_workers": 2, "worker_mode": "thread"}]
)
def test_loaders_and_batches_give_the_same_order(mixed, options):
    expected = ids(mixed())
    assert batch_ids(StreamingDataLoader(mixed(), batch_size=8, **options)) == expected
    assert batch_ids(mixed().batches()) == expected


def test_a_resume_on_other_ranks_with_another_future_and_a_new_stream(mixed):
    before = mixed(Mixture({0: [2, 1]}), ["web", "code"], epoch_size=960)
    loader = StreamingDataLoader(before, batch_size=8, num_workers=2)
    seen = batch_ids(islice(loader, 30))
    state = through_json(loader.state_dict())
    later = Mixture({0: {"web": 2, "code": 1}, 240: {"web": 1, "code": 1, "math": 0.1}})
    for rank in range(4):
        dataset = mixed(later, ["math", "web", "code"], epoch_size=960, **place(rank, 4))
        dataset.load_state_dict(state)
        seen += ids(islice(dataset, 90))
    assert len(seen) == len(set(seen)) == 600
    counts = Counter(map(stream_of, seen[240:]))
    assert counts == pytest.approx({"web": 171, "code": 171, "math": 17}, abs=3)


def test_a_changed_past_is_refused(mixed):
    state = mixed().state_dict(800, False) | {"epoch": 0}
    with pytest.raises(ValueError, match="past has changed, since at position 400"):
        mixed(STEADY).load_state_dict(state)
    with pytest.raises(ValueError, match="the state is of a `mixture`"):
        mixed(None).load_state_dict(state)
    with pytest.raises(ValueError, match="the state has none"):
        mixed().load_state_dict(mixed(None).state_dict(8, False) | {"epoch": 0})


READERS = {
    "samples": lambda dataset: torch.utils.data.DataLoader(dataset, batch_size=8),
    "batches": lambda dataset: dataset.batches(),
    "workers": lambda dataset: StreamingDataLoader(dataset, batch_size=8, num_workers=2),
    "spawned": lambda dataset: torch.utils.data.DataLoader(
        dataset, batch_size=8, num_workers=2, multiprocessing_context="spawn"
    ),
}


@pytest.mark.parametrize("reader", READERS)
def test_weights_that_are_set_reach_a_running_reader(mixed, reader):
    dataset = mixed(STEADY)
    batches = iter(READERS[reader](dataset))
    read = batch_ids(islice(batches, 5))
    assert 40 <= dataset.first_unread <= 400
    with pytest.raises(ValueError, match="has read ahead to"):
        dataset.set_weights([1, 0, 0], at_sample=39)
    dataset.set_weights(torch.tensor([0.0, 1.0, 1.0]), at_sample=403)
    planned = mixed(Mixture({0: [6, 3, 1], 403: [0, 1, 1]}))
    assert read + batch_ids(batches) == ids(planned)
    assert ids(dataset) == ids(planned)


@pytest.mark.parametrize("method", ["random", "per_stream"])
def test_weights_at_the_very_edge_of_the_reading_hold_or_are_refused(mixed, method):
    mixed = partial(mixed, batching_method=method)
    dataset = mixed(STEADY, epoch_size=8000)
    phases = dict(STEADY.phases)
    read = []
    for step, batch in enumerate(StreamingDataLoader(dataset, batch_size=8, num_workers=2)):
        read += batch["id"].tolist()
        weights = [1 + step % 3, step % 5, step % 2]
        position = dataset.first_unread
        try:
            dataset.set_weights(weights, at_sample=position)
            phases[position] = weights
        except ValueError as refusal:
            assert "has read ahead" in str(refusal)
    assert len(phases) > 20
    assert read == ids(mixed(Mixture(phases), epoch_size=8000))


@pytest.mark.parametrize("loader", [StreamingDataLoader, StatefulDataLoader])
@pytest.mark.parametrize("method", ["random", "per_stream"])
def test_weights_that_were_set_are_in_the_state(mixed, loader, method):
    mixed = partial(mixed, batching_method=method)
    dataset = mixed(STEADY)
    first = loader(dataset, batch_size=8, num_workers=2)
    batches = iter(first)
    batch_ids(islice(batches, 3))
    dataset.set_weights({"math": 1}, at_sample=500)
    batch_ids(islice(batches, 10))
    state = pickle.loads(pickle.dumps(first.state_dict()))
    rest = batch_ids(batches)
    second = loader(mixed(STEADY), batch_size=8, num_workers=2)
    second.load_state_dict(state)
    assert batch_ids(second) == rest
    assert set(map(stream_of, rest[-400:])) == {"math"}


def test_per_stream_steps_have_one_stream_on_all_ranks_and_can_be_looked_up(mixed):
    ranks = [mixed(batching_method="per_stream", **place(rank, 4)) for rank in range(4)]
    steps = list(zip(*(dataset.batches() for dataset in ranks), strict=True))
    assert len(steps) == 120
    for step, batches in enumerate(steps):
        assert len(set(map(stream_of, batch_ids(batches)))) == 1
        assert ranks[0].samples_at(step) == batch_ids(batches)


def test_stats_and_samples_tell_their_streams(mixed):
    dataset = mixed(STEADY, with_ids=True)
    batches = list(StreamingDataLoader(dataset, batch_size=8, num_workers=2))
    figures = dataset.stats()
    counts = Counter(map(stream_of, batch_ids(batches)))
    for name, size in SIZES.items():
        assert figures[f"streams/{name}/samples"] == counts[name]
        assert figures[f"streams/{name}/epochs"] == pytest.approx(counts[name] / size, abs=0.1)
    assert 'stream="math"' in dataset.prometheus()
    for batch in [*batches, *dataset.batches()]:
        assert batch["sample_id"].tolist() == batch["id"].tolist()
        names = [list(SIZES)[number] for number in batch["stream_id"].tolist()]
        assert names == list(map(stream_of, batch["id"].tolist()))
    assert (dataset[959]["sample_id"], dataset[959]["stream_id"]) == (959, 2)


@pytest.mark.parametrize(
    ("mixture", "options", "message"),
    [
        (Mixture({0: [1, 1]}), {}, "2 numbers for 3 streams"),
        (Mixture({0: {"prose": 1}}), {}, "prose"),
        (Mixture({0: [1, -1, 1]}), {}, "non-negative"),
        (Mixture({0: [1, float("nan"), 1]}), {}, "finite"),
        (Mixture({0: [0, 0, 0]}), {}, "add up to 0"),
        (Mixture({-5: [1, 1, 1]}), {}, "non-negative"),
        (Mixture({}), {}, "at least one phase"),
        (Mixture({1000: 1, "1k": 1}), {}, "at one position"),
        (STEADY, {"batching_method": "stratified"}, "`stratified`.*Use `random`"),
        (STEADY, {"batching_method": "device_per_stream"}, "Use `per_stream`"),
        (STEADY, {"evaluation": True}, "evaluation"),
        (STEADY, {"order": [1, 2]}, "order"),
    ],
)
def test_what_makes_no_sense_is_refused_at_once(mixed, mixture, options, message):
    with pytest.raises(ValueError, match=message):
        mixed(mixture, **options)


def test_the_order_cant_be_changed_under_a_mixture_that_has_begun(mixed):
    dataset = mixed()
    dataset.shuffle_seed = 1
    next(iter(dataset))
    with pytest.raises(AttributeError, match="once a mixture has begun"):
        dataset.shuffle_seed = 2
    with pytest.raises(ValueError, match="has no `mixture`"):
        mixed(None).set_weights([1, 1, 1], at_sample=5)


def test_nodes_fetch_their_own_shards_and_little_of_a_thin_stream(served, tmp_path):
    write_numbers(served.root / "thick", 20_000, size_limit=1600)
    write_numbers(served.root / "thin", 20_000, 20_000, size_limit=1600)

    def fetched(node, nodes, mixture, steps):
        served.requests.clear()
        streams = [
            Stream(remote=f"{served.url}/{name}", local=tmp_path / f"{nodes}-{node}-{steps}" / name)
            for name in ["thick", "thin"]
        ]
        options = {"shuffle": True, "shuffle_block_size": 300, "epoch_size": 8 * steps}
        # Otherwise the look-ahead follows the machine's speed.
        options["predownload"] = 200
        dataset = StreamingDataset(
            streams=streams, mixture=mixture, **options, **place(node, nodes)
        )
        read = ids(dataset)
        # Data that is this fresh is also asked for its versions, which fetches nothing.
        gets = [asked.path for asked in served.requests if asked.method == "GET"]
        return read, [path for path in gets if path.endswith(".mds")]

    even = Mixture({0: [1, 1]})
    together = sum(len(fetched(node, 8, even, 5000)[1]) for node in range(8))
    assert together <= 1.1 * len(fetched(0, 1, even, 5000)[1])
    read, paths = fetched(0, 1, Mixture({0: [99, 1]}), 5001)
    shards_given = sum(number >= 20_000 for number in read) / 50
    assert shards_given > 7 and sum("thin" in path for path in paths) <= 2 * shards_given


@pytest.mark.parametrize(("method", "repeats"), [("random", 8), ("per_stream", 15)])
def test_a_small_cache_fetches_each_shard_once(served, cache, method, repeats):
    for number, name in enumerate("ab"):
        write_numbers(served.root / name, 5000, 5000 * number, size_limit=3100)
    streams = [Stream(remote=f"{served.url}/{name}", local=cache / name) for name in "ab"]
    options = {"batch_size": 8, "shuffle": True, "shuffle_block_size": 400, "cache_limit": "100kb"}
    dataset = StreamingDataset(
        streams=streams, mixture=Mixture({0: [1, 1]}), batching_method=method, **options
    )
    assert len(set(ids(dataset))) > 9990
    figures = dataset.stats()
    assert figures["evictions"] > 50 and figures["repeated_fetches"] <= repeats


@pytest.fixture
def packed(tmp_path):
    """Two streams, whose documents differ tenfold in length. Each token tells its own place."""
    for first, name, length in [(0, "short", 5), (10**6, "long", 50)]:
        starts = range(first, first + 400 * 100, 100)
        samples = ({"input_ids": start + np.arange(length + start // 100 % 4)} for start in starts)
        write(tmp_path / name, {"input_ids": "ndarray:int64"}, samples)

    def open_packed(mixture=None, **options):
        streams = [Stream(local=tmp_path / name, name=name) for name in ["short", "long"]]
        defaults = {"batch_size": 8, "shuffle": True, "num_canonical_nodes": 2}
        mixture = mixture or Mixture({0: [1, 3]})
        return StreamingDataset(streams=streams, mixture=mixture, **defaults | options)

    return open_packed


def rows_of(batches):
    return [sorted(batch["input_ids"].tolist()) for batch in batches]


@pytest.mark.parametrize("method", ["concat", "best_fit"])
def test_with_pack_the_weights_count_tokens(packed, method):
    dataset = packed(with_ids=True)
    batches = list(dataset.batches(pack=Pack(64, method=method, pad=-1), steps=12))
    tokens, streams = (
        np.concatenate([batch[name] for batch in batches]) for name in ["input_ids", "stream_id"]
    )
    assert np.array_equal(streams, tokens // 10**6)
    assert np.sum(tokens[:, 0] >= 10**6) == pytest.approx(72, abs=2)
    real = tokens[tokens >= 0].tolist()
    assert len(set(real)) == len(real)
    assert dataset.stats()["streams/long/tokens"] == np.sum(streams == 1)


@pytest.mark.parametrize("method", ["concat", "best_fit"])
def test_packed_rows_resume_on_other_ranks_with_weights_that_were_set(packed, method):
    options = {"pack": Pack(64, method=method), "steps": 150}
    unbroken = rows_of(packed(Mixture({0: [1, 3], 800: [5, 1]})).batches(**options))
    states = []
    for rank in range(2):
        dataset = packed(**place(rank, 2))
        batches = dataset.batches(**options)
        list(islice(batches, 7))
        dataset.set_weights([5, 1], at_sample=800)
        states.append(through_json(batches.state_dict()))
    resumed = []
    for rank in range(4):
        dataset = packed(**place(rank, 4))
        dataset.load_state_dict(states)
        resumed.append(rows_of(dataset.batches(**options)))
    assert [sorted(joined(step)) for step in zip(*resumed, strict=True)] == unbroken[7:]


def test_weights_reach_running_lanes(packed):
    options = {"pack": Pack(64), "steps": 200}
    dataset = packed()
    batches = dataset.batches(**options)
    rows = rows_of(islice(batches, 3))
    position = dataset.first_unread + 300
    dataset.set_weights([1, 0], at_sample=position)
    planned = packed(Mixture({0: [1, 3], position: [1, 0]}))
    assert position < 1500 and rows + rows_of(batches) == rows_of(planned.batches(**options))


def test_per_stream_keeps_a_packed_step_to_one_stream(packed):
    options = {"pack": Pack(64), "steps": 40}
    batches = packed(batching_method="per_stream", with_ids=True).batches(**options)
    streams = [np.unique(batch["stream_id"]).item() for batch in batches]
    assert sum(streams) == pytest.approx(30, abs=2)
    capped = packed(Mixture({0: [1, 1]}, max_epochs=3), batching_method="per_stream")
    with pytest.raises(ValueError, match="reaches its `max_epochs` inside a step"):
        next(capped.batches(**options))


def test_a_capped_stream_gives_each_token_once_to_packed_rows(packed):
    dataset = packed(Mixture({0: [1, 1]}, max_epochs={"short": 1}))
    tokens = np.concatenate(
        [batch["input_ids"] for batch in dataset.batches(pack=Pack(64, pad=-1), steps=30)]
    )
    short = sorted(tokens[(tokens >= 0) & (tokens < 10**6)].tolist())
    assert short == [token for number in range(400) for token in dataset[number]["input_ids"]]


def test_a_packed_run_has_no_second_epoch_that_would_repeat_it(packed):
    dataset = packed()
    dataset.set_epoch(1)
    with pytest.raises(ValueError, match="would repeat"):
        dataset.batches(pack=Pack(64), steps=3)


def test_an_early_end_and_an_overruled_schedule_are_warned_of(mixed):
    with pytest.warns(UserWarning, match="ends at position 60"):
        assert (
            len(
                ids(
                    mixed(
                        Mixture({0: {"math": 1}, 500: 1}, max_epochs={"math": 1}),
                        num_canonical_nodes=1,
                    )
                )
            )
            == 60
        )
    dataset = mixed(STEADY)
    dataset.set_weights([1, 1, 0], at_sample=400)
    state = dataset.state_dict(80, False) | {"epoch": 0}
    with pytest.warns(UserWarning, match="at 400 overrule it"):
        mixed(Mixture({80: [1, 1, 1]})).load_state_dict(state)


@pytest.mark.parametrize("workers", [0, 2])
def test_torchdatas_late_loading_hides_no_change_to_the_past(mixed, workers):
    first = StatefulDataLoader(mixed(STEADY), batch_size=8, num_workers=workers)
    batch_ids(islice(first, 25))
    second = StatefulDataLoader(mixed(STEADY), batch_size=8, num_workers=workers)
    second.load_state_dict(first.state_dict())
    second.dataset.set_weights([1, 0, 0], at_sample=8)
    with pytest.raises(ValueError, match="were set at 8"):
        next(iter(second))

"""Features of the pipeline that must work together, each pair with its exact result."""

import json
import shutil
import threading
import time
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from torchdata.stateful_dataloader import StatefulDataLoader

from documents import numbered_tokens, open_rank, unpadded, write, write_ids
from mds_streaming import (
    Bucket,
    MDSWriter,
    Mixture,
    Pack,
    Pad,
    Stream,
    StreamingDataLoader,
    StreamingDataset,
)
from support import batch_ids, joined, write_numbers

PADDED = {"pad": {"input_ids": Pad()}}
BUCKETED = {**PADDED, "bucket": 6}
PACKED = {"pack": Pack(32)}
UNCOUNTED = PACKED | {"count": False}


@pytest.fixture
def tokens(tmp_path):
    return write_ids(tmp_path / "tokens")


def write_documents(folder, numbers):
    columns = {"id": "int", "input_ids": "ndarray:uint16"}
    with MDSWriter(out=str(folder), columns=columns, size_limit=1024) as writer:
        for number in numbers:
            writer.write({"id": number, "input_ids": numbered_tokens(number)})


@pytest.fixture
def two_streams(tmp_path):
    write_documents(tmp_path / "a", range(200))
    write_documents(tmp_path / "b", range(200, 300))

    def open_as(rank=0, ranks=1, weights=({}, {}), **options):
        pairs = zip("ab", weights, strict=True)
        streams = [Stream(local=tmp_path / name, name=name, **own) for name, own in pairs]
        place = {"rank": rank, "world_size": ranks, "ranks_per_node": ranks}
        options = {"batch_size": 8 // ranks, "shuffle": True, **options}
        return StreamingDataset(streams=streams, **place, **options)

    return open_as


def documents_in(batches):
    """The number of each document that begins in these batches."""
    tokens = np.concatenate([batch["input_ids"].ravel() for batch in batches])
    return (tokens[tokens % 100 == 1] // 100).tolist()


def windows(ids):
    for at in range(0, len(ids) - 3, 4):
        yield ids[at : at + 4]


def test_where_and_a_generator_keep_batches_full_and_are_counted(two_streams):
    dataset = two_streams()
    batches = list(dataset.batches(where="id % 3", transforms={"input_ids": windows}))
    assert {len(batch["id"]) for batch in batches[:-1]} == {8}
    wanted = [row.tolist() for it in range(300) if it % 3 for row in windows(numbered_tokens(it))]
    assert sorted(joined(batch["input_ids"].tolist() for batch in batches)) == wanted
    stats = dataset.stats()
    short = sum(len(numbered_tokens(it)) < 4 for it in range(200, 300) if it % 3)
    assert (stats["dropped_by_where"], stats["streams/a/dropped_by_where"]) == (100, 67)
    assert stats["streams/b/dropped_by_transforms"] == short > 0


def test_where_reads_a_column_that_the_batch_leaves_out(two_streams):
    batches = two_streams(shuffle=False).batches(where="id > 297", columns=["input_ids"], **PADDED)
    assert sorted(unpadded(batches)) == [numbered_tokens(it).tolist() for it in [298, 299]]


@pytest.mark.parametrize(
    ("ranks", "options", "cause"),
    [
        (1, {"where": "ID > 3"}, "no such column"),
        (1, {"where": "id >"}, "`where` can't be read"),
        (1, {"where": "id < 0", "steps": 1}, "no row and no token"),
        (1, {"where": "id < 0", "steps": 1, "count": False}, "no row and no token"),
        (2, {"where": "id > 3", "count": False}, "needs `steps`"),
        (1, {"bucket": Bucket(4, by="id")}, "has none"),
    ],
)
def test_what_cannot_be_filtered_or_sorted_is_refused(two_streams, ranks, options, cause):
    with pytest.raises(ValueError, match=cause):
        next(two_streams(0, ranks).batches(**PADDED, **options))


def test_a_mixtures_weights_hold_for_the_rows_that_are_kept(two_streams):
    dataset = two_streams(mixture=Mixture({0: [1, 1]}))
    ids = batch_ids(dataset.batches(where="id < 20 or id >= 200", columns=["id"], steps=50))
    assert abs(sum(it < 20 for it in ids) - 200) <= 2


@pytest.mark.parametrize("size", [192, 203])
def test_a_buckets_window_ends_with_its_epoch(tmp_path, size):
    dataset = open_rank(write_ids(tmp_path / "ids", size), 8, shuffle=True)
    batches = list(dataset.batches(**PADDED, bucket=10, steps=2 * -(-size // 8)))
    first = Counter(documents_in(batches[: -(-size // 8)]))
    assert len(first) == size and first.total() < size + 8
    assert min(Counter(documents_in(batches)).values()) == 2
    stats = dataset.stats()
    assert stats["padding_tokens"] < 0.75 * stats["padding_tokens_without_bucket"]


@pytest.mark.parametrize(
    "order",
    [
        {"batching_method": "per_stream"},
        {"batching_method": "stratified"},
        {"mixture": Mixture({0: [1, 2]})},
        {"mixture": Mixture({0: [1, 2]}), "batching_method": "per_stream"},
    ],
)
def test_buckets_keep_an_orders_samples_and_each_steps_streams(two_streams, order):
    plain = [sorted(batch["id"]) for batch in two_streams(**order).batches(**PADDED)]
    datasets = [two_streams(rank, 2, **order) for rank in range(2)]
    steps = zip(*(dataset.batches(**BUCKETED) for dataset in datasets), strict=True)
    steps = [batch_ids(step) for step in steps]
    assert sorted(joined(steps)) == sorted(joined(plain)) and steps != plain
    assert len(StreamingDataLoader(two_streams(**order), **BUCKETED)) == len(plain)
    if "batching_method" in order:
        second = [[sum(it >= 200 for it in step) for step in own] for own in [steps, plain]]
        assert second[0] == second[1]


@pytest.mark.parametrize("method", ["random", "per_stream"])
def test_buckets_in_a_padded_evaluation_count_each_sample_once(two_streams, method):
    options = {"evaluation": "pad", "batching_method": method, "batch_size": 7}
    ranks = [list(two_streams(rank, 3, **options).batches(**BUCKETED)) for rank in range(3)]
    assert len(set(map(len, ranks))) == 1 and {len(it["id"]) for it in joined(ranks)} == {7}
    counted = joined(batch["id"][~batch["is_padding"]] for batch in joined(ranks))
    assert sorted(counted) == list(range(300))


@pytest.mark.parametrize("kind", [PACKED, UNCOUNTED])
def test_packed_rows_are_sorted_by_the_cost_of_attention(tokens, kind):
    def spread(**options):
        batches = list(open_rank(tokens, 8, shuffle=True).batches(**kind, **options))
        costs = [(batch["position_ids"] * 2 + 1).sum(axis=1) for batch in batches[:-2]]
        return sorted(documents_in(batches)), np.mean([np.ptp(own) for own in costs])

    (plain, plain_spread), (sorted_, sorted_spread) = spread(), spread(bucket=9)
    assert plain == sorted_ and sorted_spread < 0.7 * plain_spread


@pytest.mark.parametrize("kind", [PACKED, UNCOUNTED, BUCKETED])
@pytest.mark.parametrize("mixture", [None, Mixture({0: [1]})])
@pytest.mark.parametrize("whole", [True, False])
def test_shards_that_were_added_join_at_an_epoch_that_no_lane_has_begun(
    tmp_path, kind, mixture, whole
):
    def run(folder, steps, state=None):
        ranks = [open_rank(folder, 4, rank, 2, shuffle=True, mixture=mixture) for rank in range(2)]
        for dataset in ranks if state else []:
            dataset.load_state_dict(state)
        ranks = [dataset.batches(**kind, steps=steps) for dataset in ranks]
        return joined(zip(*ranks, strict=True)), [batches.state_dict() for batches in ranks]

    write_documents(tmp_path / "grown", range(480))
    shutil.copytree(tmp_path / "grown", tmp_path / "old")
    index = json.loads((tmp_path / "old/index.json").read_text())
    del index["shards"][-3:]
    (tmp_path / "old/index.json").write_text(json.dumps(index))
    unbroken, _ = run(tmp_path / "old", 12)
    before, states = run(tmp_path / "old", 5)
    after, states = run(tmp_path / "grown", 12, states if whole else states[1])
    assert documents_in(before + after) == documents_in(unbroken)
    later, _ = run(tmp_path / "grown", 200, states if whole else states[0])
    times = Counter(documents_in(before + after + later))
    assert len(times) == 480 and times[479] < max(times.values())


@pytest.mark.parametrize("kind", [PADDED, PACKED, UNCOUNTED, BUCKETED])
def test_weights_change_at_an_epoch_of_a_run_with_steps(two_streams, kind):
    def opened():
        return two_streams(weights=[{"choose": 160}, {"choose": 80}])

    dataset = opened()
    batches = dataset.batches(**kind, steps=200)
    before = list(islice(batches, 3))
    dataset.streams[0].choose = 0
    at_once = json.loads(json.dumps(batches.state_dict()))
    middle = list(islice(batches, 50))
    later, rest = batches.state_dict(), list(batches)
    first = [it for it in documents_in(before + middle + rest) if it < 200]
    assert len(first) == len(set(first)) == 160 and len(rest) == 147
    for state, wanted in [(at_once, middle + rest), (later, rest)]:
        resumed = opened()
        resumed.load_state_dict(state)
        assert documents_in(resumed.batches(**kind, steps=200)) == documents_in(wanted)
    assert sorted(resumed.samples_at(1)) == sorted(opened().samples_at(1, **kind))


def test_a_resume_with_steps_takes_other_weights_from_the_next_epoch(two_streams):
    batches = two_streams().batches(**PADDED, steps=100)
    before = batch_ids(islice(batches, 5))
    resumed = two_streams(weights=[{"choose": 8}, {"choose": 8}])
    resumed.load_state_dict(batches.state_dict())
    after = batch_ids(resumed.batches(**PADDED, steps=38 + 2))
    assert sorted((before + after)[:300]) == list(range(300))
    assert sum(it < 200 for it in after[-16:]) == 8


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("skipped", [1, 7, 31])
def test_steps_are_skipped_under_torchdata(numbers, workers, skipped):
    def loader():
        dataset = StreamingDataset(local=numbers, batch_size=4, shuffle=True)
        return StatefulDataLoader(dataset, 4, num_workers=workers)

    first = loader()
    epochs = [batch_ids(first), batch_ids(first)]
    first = loader()
    batch_ids(islice(first, 5))
    second = loader()
    second.load_state_dict(first.state_dict())
    second.dataset.skip_steps(skipped)
    epoch, step = divmod(5 + skipped, 25)
    assert batch_ids(islice(second, 2)) == epochs[epoch][4 * step :][:8]
    third = loader()
    third.load_state_dict(second.state_dict())
    assert batch_ids(third) == epochs[epoch][4 * step + 8 :]


def test_steps_are_skipped_from_a_state_of_workers_own_places(numbers):
    class Odd(StreamingDataset):
        def __iter__(self):
            return (sample for sample in super().__iter__() if sample["id"] % 2)

    first, second = (StreamingDataLoader(Odd(local=numbers, batch_size=4), 2) for _ in "12")
    assert batch_ids(islice(first, 2)) == [1, 3, 5, 7]
    second.load_state_dict(first.state_dict())
    second.dataset.skip_steps(5)
    assert batch_ids(second) == list(range(29, 100, 2))


@pytest.mark.parametrize("mixture", [None, Mixture({0: [1]})])
def test_without_a_shuffle_lanes_change_their_documents(tmp_path, mixture):
    samples = ({"input_ids": np.arange(1, 40 if it % 4 else 3) + 100 * it} for it in range(40))
    folder = write(tmp_path / "uneven", {"input_ids": "ndarray:int64"}, samples)
    batches = open_rank(folder, 4, mixture=mixture).batches(**PACKED, steps=200)
    times = Counter(documents_in(batches)).values()
    assert max(times) - min(times) <= 2 and min(times) > 15


@pytest.mark.parametrize("options", [{"pack": Pack(512), "steps": 3}, {**PADDED, "prefetch": 1}])
def test_transforms_run_side_by_side_for_one_row_or_one_batch(tokens, options):
    meeting, met = threading.Barrier(4), threading.Event()

    def meet(ids):
        if not met.is_set():
            meeting.wait(30)
            met.set()
        return ids

    dataset = open_rank(tokens, 1 if "pack" in options else 16)
    next(dataset.batches(transforms={"input_ids": meet}, threads=4, **options))
    assert met.is_set()


@pytest.mark.parametrize("kind", [PADDED, PACKED])
def test_weights_can_be_set_prefetch_steps_ahead_on_any_threads(two_streams, kind):
    dataset = two_streams(mixture=Mixture({0: [1, 0]}))
    options = {"transforms": {"input_ids": lambda ids: ids}, "threads": 28, "prefetch": 3}
    batches = dataset.batches(**kind, **options, steps=10)
    next(batches)
    time.sleep(0.2)
    dataset.set_weights([0, 1], at_sample=(1 + 3) * 8)
    assert [it["input_ids"].max() > 20_000 for it in batches] == [False] * 3 + [True] * 6


def fail_on(is_bad):
    def check(number):
        if is_bad(number):
            raise ValueError("damaged")
        return number

    return {"transforms": {"id": check}, "columns": ["id"], "on_error": "skip"}


def test_no_sample_stands_in_again_and_again(tmp_path):
    folder = write_numbers(tmp_path / "many", 1000, size_limit=4000)
    ids = batch_ids(open_rank(folder, 8).batches(**fail_on(lambda it: 100 <= it < 400)))
    assert len(ids) == 1000 and max(Counter(ids).values()) <= 10
    dataset = open_rank(folder, 8)
    assert dataset.samples_at(20, **fail_on(lambda it: 100 <= it < 400)) == ids[160:168]


@pytest.mark.parametrize("options", [{}, {"where": "id >= 0"}])
@pytest.mark.parametrize("size", [100, 6000])
def test_a_data_set_that_is_mostly_bad_is_an_error(tmp_path, options, size):
    dataset = open_rank(write_numbers(tmp_path / "bad", size, size_limit=4000), 8)
    with pytest.raises(ValueError, match=r"damaged.*mostly bad"):
        list(dataset.batches(**fail_on(lambda it: it % 3), **options))

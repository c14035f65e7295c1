"""Checkpoints apply or raise."""

import json
from itertools import islice

import numpy as np
import pytest

from mds_streaming import Stream, StreamingDataLoader, StreamingDataset
from support import batch_ids, ids, write_numbers

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will", "ignore:Shuffle block size")


def open_shuffled(folder, **options):
    return StreamingDataset(local=folder, **{"batch_size": 4, "shuffle": True, **options})


def open_loader(folders, workers=0, **options):
    streams = [Stream(local=folder) for folder in folders]
    dataset = StreamingDataset(
        streams=streams, batch_size=4, shuffle=True, shuffle_block_size=40, **options
    )
    return StreamingDataLoader(dataset, batch_size=4, num_workers=workers)


@pytest.mark.parametrize(
    "options",
    [
        *({"shuffle_algo": name} for name in ["py1e", "py1br", "py1s", "py2s", "naive"]),
        *({"batching_method": name} for name in ["stratified", "per_stream", "device_per_stream"]),
        {
            "epoch_size": 90,
            "num_canonical_nodes": 4,
            "rank": 1,
            "world_size": 2,
            "ranks_per_node": 1,
        },
        {"evaluation": True, "rank": 2, "world_size": 3, "ranks_per_node": 3},
        {"replication": 2, "rank": 3, "world_size": 4, "ranks_per_node": 4},
        {"workers": 2},
    ],
    ids=str,
)
def test_resuming_from_every_step(tmp_path, options):
    folders = [write_numbers(tmp_path / "a", 47), write_numbers(tmp_path / "b", 27, first=47)]
    loader = open_loader(folders, **options)
    list(loader)
    steps = [(batch["id"].tolist(), json.dumps(loader.state_dict())) for batch in loader]
    next_epoch = batch_ids(loader)
    assert len(steps) > 5
    for done, (_, state) in enumerate(steps, 1):
        resumed = open_loader(folders, **options)
        resumed.load_state_dict(json.loads(state))
        assert resumed.state_dict() == json.loads(state)
        rest = [(batch["id"].tolist(), json.dumps(resumed.state_dict())) for batch in resumed]
        assert rest == steps[done:]
        assert batch_ids(resumed) == next_epoch


def test_state_applies_to_the_object_that_has_read_on(numbers):
    dataset = open_shuffled(numbers)
    samples = iter(dataset)
    list(islice(samples, 5))
    state = dataset.state_dict(5, False)
    rest = ids(samples)
    list(dataset)
    dataset.load_state_dict(state)
    assert ids(dataset) == rest


def test_skipped_samples_are_not_read(numbers, tmp_path):
    dataset = open_shuffled(tmp_path / "cache", remote=numbers, shuffle=False)
    dataset.load_state_dict(
        {"epoch": 0, "sample_in_epoch": 99, "num_canonical_nodes": 1, "shuffle_seed": 1}
    )
    assert ids(dataset) == [99]
    assert len(list((tmp_path / "cache").glob("shard.*"))) == 1


def test_a_checkpoints_seed_and_nodes_hold_for_the_rest_of_the_run(numbers):
    first = open_shuffled(numbers, shuffle_seed=3, num_canonical_nodes=4)
    list(first)
    state = {
        key: np.int64(n) if isinstance(n, int) else n
        for key, n in first.state_dict(100, True).items()
    }
    second = open_shuffled(numbers)
    second.load_state_dict(state)
    assert [ids(second), ids(second), ids(second)] == [[], ids(first), ids(first)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"shuffle_algo": "py1s"}, "shuffle was py1e/4000000 and is py1s"),
        ({"shuffle_block_size": 50}, "shuffle was py1e/4000000 and is py1e/50"),
        ({"shuffle": False}, "and is off"),
        ({"epoch_size": 80}, "weights was 100/"),
        ({"batching_method": "stratified"}, "batching was random and is stratified"),
        ({"folder": "other"}, "data was 100/"),
    ],
)
def test_a_resume_that_cannot_give_the_same_order_says_so(numbers, tmp_path, change, cause):
    first = open_shuffled(numbers)
    next(iter(first))
    state = first.state_dict(8, False)
    folder = (
        write_numbers(tmp_path / "other", size_limit=700) if change.pop("folder", None) else numbers
    )
    second = open_shuffled(folder, **change)
    with pytest.raises(ValueError, match=cause):
        second.load_state_dict(state)

    # At an epoch's start there is no order to keep, and upstream's five keys are trusted.
    second.load_state_dict(first.state_dict(0, False))
    del state["fingerprint"]
    second.load_state_dict(state)
    assert len(ids(second)) == len(second) - 8


def test_batches_that_another_cluster_cuts_otherwise_give_a_warning(numbers):
    first = open_shuffled(numbers, batching_method="per_stream")
    next(iter(first))
    second = open_shuffled(numbers, batching_method="per_stream", batch_size=8)
    second.load_state_dict(first.state_dict(16, False))
    with pytest.warns(UserWarning, match="cuts other batches"):
        next(iter(second))


def test_the_fingerprint_is_stable_from_release_to_release(numbers):
    dataset = open_shuffled(numbers, batching_method="per_stream", epoch_size=50)
    assert dataset.state_dict(4, False)["fingerprint"] == (
        "data=100/f778037e64cc6984 content=2f391b68324b941d/11959ea6515d472a/0 "
        "weights=50/8c9234f7f2a46cca shuffle=py1e/4000000 "
        "batching=per_stream sampling=balanced/1 batches=9aff82bfbd611408"
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"sample_in_epoch": -1}, "not a data set's state"),
        ({"shuffle_seed": None}, "not a data set's state"),
        ({"epoch": -1}, "which no run reaches"),
        ({"num_canonical_nodes": 0}, "must be a positive integer"),
        ({"sample_in_epoch": 500}, "Resuming further into the dataset"),
    ],
)
def test_a_state_that_cannot_apply_raises(numbers, change, cause):
    dataset = open_shuffled(numbers)
    state = {"epoch": 0, "sample_in_epoch": 8, "num_canonical_nodes": 1, "shuffle_seed": 1}
    with pytest.raises(ValueError, match=cause):
        dataset.load_state_dict(state | change)
        next(iter(dataset))


def test_set_epoch(numbers):
    counted = open_shuffled(numbers)
    epochs = [ids(counted) for _ in range(4)]
    dataset = open_shuffled(numbers)
    dataset.set_epoch(2)
    assert dataset.state_dict(0, False)["epoch"] == 2
    assert [ids(dataset), ids(dataset)] == epochs[2:]
    dataset.next_epoch = 1
    assert ids(dataset) == epochs[1]

    midway, spent = dataset.state_dict(40, True), dataset.state_dict(100, True)
    for state, epoch, expected in [
        (midway, 1, epochs[1][40:]),
        (spent, 1, []),
        (spent, 2, epochs[2]),
    ]:
        dataset.load_state_dict(state)
        dataset.set_epoch(epoch)
        assert ids(dataset) == expected
    dataset.load_state_dict(midway)
    with pytest.warns(UserWarning, match="the loaded checkpoint applies first"):
        dataset.set_epoch(0)
    assert ids(dataset) == epochs[1][40:]


def as_text(samples):
    return " ".join(it["text"] for it in samples)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"batch_size": 4, "collate_fn": list}, 12),
        (
            {"batch_size": 4, "collate_fn": as_text, "num_workers": 2, "persistent_workers": True},
            12,
        ),
        ({"batch_size": None}, 3),
    ],
)
def test_samples_are_counted_whatever_a_batch_looks_like(numbers, options, expected):
    loader = StreamingDataLoader(open_shuffled(numbers), **options)
    for _ in range(2):
        list(islice(loader, 3))
        assert loader.state_dict()["sample_in_epoch"] == expected


def test_a_subclass_may_count_for_itself(numbers):
    class Halving(StreamingDataLoader):
        def _get_batch_size(self, batch):
            return super()._get_batch_size(batch) // 2

    loader = Halving(open_shuffled(numbers), batch_size=4)
    next(iter(loader))
    assert loader.state_dict()["sample_in_epoch"] == 2

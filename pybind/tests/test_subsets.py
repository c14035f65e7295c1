"""Choosing samples without rewriting them."""

import json
import pickle
from itertools import islice

import numpy as np
import pytest

from mds_streaming import MDSWriter, Split, Stream, StreamingDataset
from support import ALL, batch_ids, ids, sample, write_numbers

SUBSETS = [
    (range(20, 47), list(range(20, 47))),
    (range(90, 0, -7), list(range(6, 91, 7))),
    ([99, 0, 15, 14, 60], [0, 14, 15, 60, 99]),
    (np.arange(100) % 3 == 1, ALL[1::3]),
]


def opened(folder, subset, **options):
    return StreamingDataset(local=folder, subset=subset, **{"batch_size": 2, **options})


@pytest.mark.parametrize(("subset", "chosen"), SUBSETS)
def test_a_subset_is_like_a_data_set_of_just_those_samples(numbers, subset, chosen):
    dataset = pickle.loads(pickle.dumps(opened(numbers, subset)))
    assert ids(dataset) == batch_ids(dataset.batches()) == ids(dataset[:]) == chosen
    assert len(dataset) == dataset.num_samples == len(chosen)
    assert list(map(dataset.original_id, range(len(chosen)))) == chosen
    shard, index = dataset.spanner[len(chosen) - 1]
    assert dataset.shards[shard][index] == dataset[-1] == sample(chosen[-1])
    with pytest.raises(IndexError):
        dataset[len(chosen)]


@pytest.mark.parametrize("algo", ["py1e", "py1br", "py1s", "py2s", "naive"])
def test_ranks_stay_balanced_and_a_resume_exact(numbers, algo):
    chosen, read = [*range(12), *range(60, 96, 3)], []
    for rank in range(3):
        place = {"rank": rank, "world_size": 3, "ranks_per_node": 3, "num_canonical_nodes": 2}
        dataset = opened(numbers, chosen, shuffle=True, shuffle_algo=algo, **place)
        read.append(ids(dataset))
        dataset.load_state_dict(dataset.state_dict(12, True))
        assert len(read[-1]) == 8 and ids(dataset) == read[-1][4:]
    assert sorted(sum(read, [])) == chosen  # noqa: RUF017


def test_a_shard_with_no_chosen_sample_is_never_fetched(served, open_served):
    write_numbers(served.root)
    dataset = open_served(subset=[1, 2, 99], shuffle=True)
    assert sorted(ids(dataset)) == sorted(ids(dataset)) == [1, 2, 99]
    assert {it.name for it in served.requests} == {
        "index.json",
        "shard.00000.mds",
        "shard.00007.mds",
    }


@pytest.mark.parametrize(("validation", "count"), [(0.013, 65), (0.9, 4500), (7, 7)])
def test_a_split_shares_out_every_sample(tmp_path, validation, count):
    with MDSWriter(out=tmp_path, columns={"id": "int"}, size_limit=20_000) as writer:
        for number in range(5000):
            writer.write({"id": number})

    def side(name, seed=1):
        return batch_ids(opened(tmp_path, Split(name, validation, seed), batch_size=64).batches())

    held_out = side("validation")
    assert len(held_out) == count and held_out == sorted(held_out) != side("validation", 2)
    assert sorted(side("train") + held_out) == list(range(5000))


def test_a_split_is_the_same_in_every_release(numbers):
    dataset = opened(numbers, Split("validation", 5, seed=3))
    assert ids(dataset) == [8, 76, 83, 85, 89]
    assert "subset=4a8fa83ea800bf82" in dataset.state_dict(2, True)["fingerprint"]


def test_a_checkpoint_of_another_subset_is_refused(numbers):
    dataset = opened(numbers, [0, 1, 2, 3])
    assert ids(islice(dataset, 2)) == [0, 1]
    with pytest.raises(ValueError, match="subset was"):
        opened(numbers, [0, 1, 2, 4]).load_state_dict(
            json.loads(json.dumps(dataset.state_dict(2, True)))
        )


def test_weights_apply_to_what_is_chosen(tmp_path):
    folders = [write_numbers(tmp_path / str(first), 20, first) for first in [0, 20, 40]]

    def read(subset, weights, **options):
        streams = [Stream(local=it, **weight) for it, weight in zip(folders, weights, strict=True)]
        return ids(StreamingDataset(streams=streams, subset=subset, batch_size=1, **options))

    assert read(range(18, 22), [{"repeat": 2}, {}, {}]) == [18, 19, 18, 19, 20, 21]
    assert sorted(read([5, 45], [{}] * 3, epoch_size=4)) == [5, 5, 45, 45]
    with pytest.raises(ValueError, match="no sample of stream 1"):
        read([5, 45], [{"proportion": 1}] * 3)


@pytest.mark.parametrize(
    ("subset", "cause"),
    [
        (range(101), "has the id 100, but there are 100"),
        ([100], "has the id 100"),
        (range(-1, 5), "ids count from 0"),
        ([3, 3], "id 3 twice"),
        ([True, False], "mask has 2 values"),
        ([], "no samples"),
        (range(5, 2), "no samples"),
        ([0.5], "list of ids"),
        (Split("train", 0.001), "can't hold out 0.001"),
        (Split("train", 100), "can't hold out 100"),
        (Split("train", float("nan")), "can't hold out NaN"),
    ],
)
def test_a_subset_that_cannot_be_meant_is_refused(numbers, subset, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        opened(numbers, subset)

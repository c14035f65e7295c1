"""The functions that give the order as whole arrays."""

import random

import numpy as np
import pytest

from mds_streaming import Stream, StreamingDataset, base
from oracle import Refused
from support import write_index

pytestmark = pytest.mark.filterwarnings("ignore")


def assert_same(theirs, ours):
    try:
        expected = theirs()
    except Refused:
        with pytest.raises(ValueError):
            ours()
    else:
        np.testing.assert_array_equal(ours(), expected, strict=True)


@pytest.mark.parametrize("seed", range(40))
def test_partitions_shuffles_and_samplings(oracle, seed):
    draw = random.Random(seed)
    sizes, some = np.array([draw.randrange(20, 60) for _ in range(12)]), draw.choice
    shape = [some([2, 4, 6]), some([1, 2, 3, 4]), some([1, 2]), some([1, 3]), some([2, 12])]
    calls = {
        "partition.get_partitions": (
            some(["orig", "relaxed"]),
            500 + seed,
            *shape,
            24 * (seed % 3),
            2,
        ),
        "shuffle.get_shuffle": (
            some(list(base.shuffle.algos)),
            sizes,
            shape[0],
            seed,
            seed % 3,
            90,
        ),
        "sampling.get_sampling": (
            sizes,
            draw.randrange(2000),
            some([1, 7]),
            seed,
            2,
            seed % 2 == 0,
        ),
    }
    for path, args in calls.items():
        module, name = path.split(".")
        function = getattr(getattr(base, module), name)
        assert_same(lambda: oracle.call(f"base.{path}", *args), lambda: function(*args))  # noqa: B023


@pytest.mark.parametrize("method", ["random", "stratified", "per_stream", "device_per_stream"])
def test_generate_work(oracle, tmp_path, method):
    streams = [{"local": write_index(tmp_path / str(size), [size] * 5)} for size in [41, 70]]
    options = {"batch_size": 4, "shuffle": True, "num_canonical_nodes": 2}
    dataset = StreamingDataset(streams=[Stream(**it) for it in streams], **options)
    ours = base.batching.generate_work(method, dataset, base.world.World(2, 2, 3, 0), 1, 32)
    theirs = oracle.work(method, streams, options, (2, 2, 3), 1, 32)
    assert ours.shape[:3] + ours.shape[4:] == theirs.shape[:3] + theirs.shape[4:]
    for place in np.ndindex(2, 2, 3):
        assert ours[place][ours[place] >= 0].tolist() == theirs[place][theirs[place] >= 0].tolist()

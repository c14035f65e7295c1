"""Real loaders on both sides, and checkpoints that move between them."""

from itertools import islice

import pytest

from mds_streaming import StreamingDataLoader
from support import write_numbers
from test_order import open_ours, our_plan

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def train(streams, options, workers, state=None, batches=None, epochs=1):
    """The twin of the oracle's `train`."""
    dataset = open_ours(streams, options)
    loader = StreamingDataLoader(dataset, batch_size=options["batch_size"], num_workers=workers)
    if state:
        loader.load_state_dict(state)
    seen = [batch["id"].tolist() for _ in range(epochs) for batch in islice(loader, batches)]
    return seen, loader.state_dict()


def five_keys(state):
    return {key: value for key, value in state.items() if key not in ["fingerprint", "mds_state"]}


@pytest.fixture
def streams(tmp_path):
    return [
        {"local": write_numbers(tmp_path / "a", 150), "proportion": 2},
        {"local": write_numbers(tmp_path / "b", 53, first=150), "proportion": 1},
    ]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("workers", [0, 2])
def test_epochs_are_the_same(oracle, streams, shuffle, workers):
    options = {"batch_size": 8, "shuffle": shuffle}
    ours, our_state = train(streams, options, workers, epochs=3)
    theirs, their_state = oracle.train(streams, options, workers, epochs=3)
    assert ours == theirs
    assert five_keys(our_state) == their_state


def test_the_state_before_any_iteration_is_the_same(oracle, streams):
    options = {"batch_size": 8, "shuffle": True, "shuffle_algo": "py1s"}
    state = oracle.train(streams, options, 0, epochs=0)[1]
    assert five_keys(train(streams, options, 0, epochs=0)[1]) == state
    assert train(streams, options, 0, state)[0] == oracle.train(streams, options, 0, state)[0]


@pytest.mark.parametrize("method", ["random", "stratified", "per_stream", "device_per_stream"])
def test_a_run_goes_from_one_side_to_the_other_and_back(oracle, streams, method):
    options = {"batch_size": 6, "shuffle": True, "batching_method": method}
    unbroken = oracle.train(streams, options, 0)[0]
    first, state = oracle.train(streams, options, 2, batches=5)
    second, state = train(streams, options, 3, state, batches=7)
    third, state = oracle.train(streams, options, 0, state, batches=4)
    fourth, _ = train(streams, options, 1, state)
    assert first + second + third + fourth == unbroken


@pytest.mark.parametrize(("nodes", "ranks", "batch_size"), [(4, 3, 1), (1, 2, 6), (3, 2, 2)])
def test_a_state_of_ours_resumes_on_another_cluster(oracle, streams, nodes, ranks, batch_size):
    options = {"batch_size": 3, "shuffle": True}
    first_run = open_ours(streams, {**options, "rank": 3, "world_size": 4, "ranks_per_node": 2})
    next(iter(first_run))
    state = first_run.state_dict(5 * 12, False)
    whole = [ids for (ids,) in our_plan(streams, options, 2, 2, 1, 0)]

    job = (streams, {**options, "batch_size": batch_size}, nodes, ranks, 1, 0, state)
    after = oracle.plan(*job)
    assert our_plan(*job) == after
    # The next global batch holds the samples that the first run would have had next.
    next_batch = [number for (ids,) in after for number in ids[:batch_size]]
    expected = [number for ids in whole for number in ids[15:18]]
    assert sorted(next_batch) == sorted(expected)

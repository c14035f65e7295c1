"""DataLoader workers share their rank's epoch, and nobody else does."""

import copy
import multiprocessing
import pickle
import time
from itertools import islice

import pytest
import torch
from torch.utils.data import DataLoader

from mds_streaming import StreamingDataset
from support import ALL, batch_ids, ids, write_numbers

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def open_shuffled(folder, kind=StreamingDataset, **options):
    return kind(local=folder, batch_size=5, shuffle=True, **options)


@pytest.fixture
def epochs(numbers):
    dataset = open_shuffled(numbers)
    return [ids(dataset) for _ in range(8)]


@pytest.mark.parametrize(
    ("context", "persistent"),
    [("fork", False), ("fork", True), ("spawn", False), ("spawn", True), ("forkserver", True)],
)
def test_workers_follow_the_parents_epoch(numbers, tmp_path, epochs, context, persistent):
    dataset = open_shuffled(tmp_path / "cache", remote=numbers)
    assert dataset[0]["id"] == 0
    options = {"multiprocessing_context": context, "persistent_workers": persistent}
    loader = DataLoader(dataset, batch_size=5, num_workers=2, **options)
    assert batch_ids(loader) == epochs[0]
    state = dataset.state_dict(35, False)
    assert batch_ids(loader) == epochs[1]
    dataset.load_state_dict(state)
    assert batch_ids(loader) == epochs[0][35:]
    if persistent:
        dataset.set_epoch(6)
        assert batch_ids(loader) + batch_ids(loader) == epochs[6] + epochs[7]


class Wrapping(StreamingDataset):
    def __iter__(self):
        yield from super().__iter__()


@pytest.mark.parametrize("kind", [StreamingDataset, Wrapping])
def test_abandoned_iterators_a_repeated_seed_and_changing_workers(numbers, epochs, kind):
    dataset = open_shuffled(numbers, kind)
    for epoch, workers in enumerate([3, 3, 1, 0, 2, 2]):
        torch.manual_seed(0)
        loader = DataLoader(dataset, batch_size=5, num_workers=workers)
        batches = 1 if epoch % 2 == 0 else 20
        assert batch_ids(islice(loader, batches)) == epochs[epoch][: 5 * batches]


def test_an_iterator_that_is_dropped_unread_counts_alike_every_time(numbers):
    dataset = open_shuffled(numbers)
    iter(dataset)
    assert dataset.next_epoch == 0
    for count in range(1, 4):
        iter(DataLoader(dataset, batch_size=5, num_workers=2))
        assert dataset.next_epoch == count


def test_two_loaders_at_once_each_get_a_whole_epoch(numbers, epochs):
    dataset = open_shuffled(numbers)
    running = [iter(DataLoader(dataset, batch_size=5, num_workers=2)) for _ in range(2)]
    assert sorted(map(batch_ids, running)) == sorted(epochs[:2])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_has_an_epoch_of_its_own(numbers, epochs, clone):
    dataset = open_shuffled(numbers)
    list(dataset)
    other = clone(dataset)
    assert [ids(other), ids(other), ids(dataset)] == [epochs[1], epochs[2], epochs[1]]


def act_as_a_rank(dataset, go, results):
    go.wait()
    loader = DataLoader(dataset, batch_size=5, num_workers=2, multiprocessing_context="fork")
    results.put([batch_ids(loader), batch_ids(loader)])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_that_is_no_worker_has_an_epoch_of_its_own(numbers, epochs, method):
    dataset, context = open_shuffled(numbers), multiprocessing.get_context(method)
    go, results = context.Event(), context.Queue()
    children = [
        context.Process(target=act_as_a_rank, args=(dataset, go, results)) for _ in range(2)
    ]
    for child in children:
        child.start()
    assert ids(dataset) == epochs[0]
    go.set()
    assert [results.get(timeout=120) for _ in children] == [epochs[:2]] * 2
    for child in children:
        child.join()
    assert ids(dataset) == epochs[1]


def test_a_fork_in_mid_epoch_disturbs_neither_side(numbers, tmp_path, epochs):
    dataset = open_shuffled(tmp_path / "cache", remote=numbers)
    running = iter(dataset)
    first = ids(islice(running, 10))

    def in_child():
        with pytest.raises(ValueError, match="forked after it began"):
            next(running)
        assert ids(dataset) == epochs[1]

    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join()
    assert child.exitcode == 0
    assert first + ids(running) == epochs[0]


def test_a_worker_that_ends_first_finishes_its_fetch_for_another(open_served, served):
    write_numbers(served.root)
    # Only the second worker needs the last shard, and it starts too late to fetch it.
    served.fault = lambda asked: asked.name == "shard.00007.mds" and time.sleep(1)
    late = {"num_workers": 2, "worker_init_fn": lambda worker: time.sleep(0.3 * worker)}
    assert batch_ids(DataLoader(open_served(batch_size=5), 5, **late)) == ALL
    assert list(served.shard_gets().values()) == [1] * 8

"""A `StreamingDataLoader`'s state is the true position, whatever a subclass or the loader does."""

import json
import time
import warnings
from itertools import islice

import pytest
from torchdata.stateful_dataloader import StatefulDataLoader

from mds_streaming import StreamingDataLoader, StreamingDataset
from support import ALL

pytestmark = pytest.mark.filterwarnings("error:.*(held_state|counts the samples)")


class Numbers(StreamingDataset):
    def __getitem__(self, at):
        return super().__getitem__(at)["id"]


class Doubling(Numbers):
    def __iter__(self):
        return (2 * number for number in super().__iter__())


class Filtering(Numbers):
    def __iter__(self):
        return (number for number in super().__iter__() if number % 3)


class Endless(Numbers):
    """Its first worker drops much more, and so gets whole epochs ahead."""

    def __iter__(self):
        while True:
            yield from (number for number in super().__iter__() if number % 8 > 2)


class CarelessPacking(Numbers):
    def __init__(self, **options):
        super().__init__(**options)
        self.tokens = []

    def __iter__(self):
        samples = super().__iter__()
        while True:
            while len(self.tokens) >= 4:
                row, self.tokens = self.tokens[:4], self.tokens[4:]
                yield row
            if (number := next(samples, None)) is None:
                self.tokens = []
                return
            self.tokens += [number] * (1 + number % 6)


class Packing(CarelessPacking):
    def held_state(self):
        return self.tokens

    def load_held_state(self, state):
        self.tokens = state


class Uneven(Numbers):
    def __getitem__(self, at):
        time.sleep(0.004 * (at % 8 < 4))
        return super().__getitem__(at)


def loader_of(kind, folder, place=None, dataset_options=None, **options):
    dataset = kind(
        local=folder, batch_size=4, **{"shuffle": True, **(place or {}), **(dataset_options or {})}
    )
    return StreamingDataLoader(dataset, **{"batch_size": 4, "collate_fn": list, **options})


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


def assert_resumes_exactly(make, steps=1000, stride=1):
    unbroken = make()
    run = [(batch, saved(unbroken)) for batch in islice(unbroken, steps)]
    batches = [batch for batch, _ in run]
    next_epoch = list(islice(unbroken, 3))
    for step in [*range(0, len(run), stride), len(run) - 1]:
        resumed = make()
        resumed.load_state_dict(run[step][1])
        assert saved(resumed) == run[step][1], step
        rest = [(batch, saved(resumed)) for batch in islice(resumed, steps - step - 1)]
        assert [batch for batch, _ in rest] == batches[step + 1 :], step
        if len(run) < steps:
            assert list(islice(resumed, 3)) == next_epoch
        if len(rest) > 2:
            again = make()
            again.load_state_dict(rest[1][1])
            assert list(islice(again, len(rest) - 2)) == batches[step + 3 :], step
    return [state for _, state in run]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", [Filtering, Packing])
def test_a_subclass_that_filters_or_packs_resumes_exactly(numbers, kind, workers):
    assert_resumes_exactly(
        lambda: loader_of(kind, numbers, num_workers=workers), stride=1 + workers
    )


def test_workers_in_different_epochs_resume_exactly(numbers):
    options = {"dataset_options": {"shuffle": False}, "num_workers": 2}
    states = assert_resumes_exactly(lambda: loader_of(Endless, numbers, **options), 50, 7)
    first, second = states[-1]["mds_workers"][0]["workers"]
    assert first["epoch"] > second["epoch"] + 1


@pytest.mark.parametrize(
    "options",
    [{"num_workers": 0}, {"num_workers": 3}, {"num_workers": 2, "worker_mode": "thread"}],
    ids=str,
)
@pytest.mark.parametrize(("size", "method"), [(3, "random"), (10, "per_stream"), (None, "random")])
def test_a_batch_size_other_than_the_data_sets_resumes_exactly(numbers, size, method, options):
    place = {"rank": 1, "world_size": 2, "ranks_per_node": 2}
    options = {**options, "batch_size": size, "collate_fn": lambda batch: batch}
    stride = 3 if size else 11
    assert_resumes_exactly(
        lambda: loader_of(Numbers, numbers, place, {"batching_method": method}, **options),
        stride=stride,
    )


@pytest.mark.parametrize("mode", ["process", "thread"])
def test_batches_out_of_order_resume_with_each_sample_once(numbers, mode):
    def make():
        options = {"num_workers": 2, "in_order": False, "worker_mode": mode}
        return loader_of(Uneven, numbers, dataset_options={"shuffle": False}, **options)

    stopped = make()
    seen = [number for batch in islice(stopped, 12) for number in batch]
    assert seen != ALL[:48]
    resumed = make()
    resumed.load_state_dict(saved(stopped))
    assert sorted(seen + [number for batch in resumed for number in batch]) == ALL


def test_a_state_that_a_count_can_tell_stays_upstreams(numbers):
    states = assert_resumes_exactly(lambda: loader_of(Doubling, numbers, num_workers=2), stride=9)
    assert not any("mds_workers" in state for state in states)
    filtering = loader_of(Filtering, numbers, num_workers=2)
    list(filtering)
    assert "mds_workers" not in saved(filtering) and saved(filtering)["sample_in_epoch"] == 100


def state_after(loader, batches):
    running = iter(loader)
    seen = [number for batch in islice(running, batches) for number in batch]
    return seen, saved(loader)


def test_each_rank_needs_its_own_place(numbers):
    def make(rank, ranks=2, workers=2, **options):
        place = {"rank": rank, "world_size": ranks, "ranks_per_node": ranks}
        return loader_of(Filtering, numbers, place, options, num_workers=workers)

    (first, own), (second, other) = (state_after(make(rank), 3) for rank in (0, 1))
    rest = []
    for rank in (0, 1):
        loader = make(rank)
        loader.load_state_dict([own, other])
        rest += [number for batch in loader for number in batch]
    wanted = [number for number in ALL if number % 3]
    assert sorted(first + second + rest) == wanted
    with pytest.raises(ValueError, match=r"ranks \[0\] only.*all_ranks=True"):
        make(1).load_state_dict(own)
    with pytest.raises(ValueError, match=r"worker 0 of 2, so it can't go on with.*on_mismatch"):
        make(0, workers=3).load_state_dict(own)
    with pytest.raises(ValueError, match="load it into the StreamingDataLoader"):
        make(0).dataset.load_state_dict(own)
    alone = make(0, ranks=1, on_mismatch="warn")
    with pytest.warns(UserWarning, match="repeats some samples"):
        alone.load_state_dict([own, other])
    rest = [number for batch in alone for number in batch]
    assert set(first + second + rest) == set(wanted) and len(rest) < len(wanted)


def test_a_state_that_may_be_wrong_comes_with_the_remedy(numbers):
    class OwnOrder(Numbers):
        def __iter__(self):
            return (self[at] for at in range(99, -1, -1))

    for kind, remedy in [(CarelessPacking, "override `held_state`"), (OwnOrder, "`_get_work`")]:
        with pytest.warns(UserWarning, match=remedy):
            state_after(loader_of(kind, numbers), 2)


@pytest.mark.parametrize("workers", [0, 2])
def test_torchdata_saves_what_is_held_too(numbers, workers):
    def make():
        return StatefulDataLoader(
            Packing(local=numbers, batch_size=4), 4, num_workers=workers, collate_fn=list
        )

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        unbroken = make()
        run = [(batch, unbroken.state_dict()) for batch in unbroken]
        resumed = make()
        resumed.load_state_dict(run[4][1])
        assert list(resumed) == [batch for batch, _ in run[5:]]

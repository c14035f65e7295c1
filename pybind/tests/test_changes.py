"""States and settings that meet change: other readers and weights, more shards, interruptions."""

import json
import pickle
import signal
import subprocess
import sys
import threading
from collections import Counter
from itertools import islice

import pytest
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from mds_streaming import Stream, StreamingDataLoader, StreamingDataset
from mds_streaming.writer.merge import merge_index
from support import ALL, MDS, batch_ids, files, ids, wait_until, write_numbers

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will", "ignore:Shuffle block size", "ignore:'set_vital'"
)


def open_shuffled(folder, **options):
    return StreamingDataset(local=folder, **{"batch_size": 4, "shuffle": True, **options})


@pytest.fixture
def open_two(tmp_path):
    """Opens a stream of the ids below 100, and one of the next hundred."""
    folders = [write_numbers(tmp_path / "a"), write_numbers(tmp_path / "b", first=100)]

    def open_with(first=None, second=None, **options):
        weights = [first or {}, second or {}]
        streams = [Stream(local=at, **weight) for at, weight in zip(folders, weights, strict=True)]
        return StreamingDataset(streams=streams, batch_size=4, shuffle=True, **options)

    return open_with


def shares(numbers):
    counts = Counter(number // 100 for number in numbers)
    return [counts[0], counts[1]]


@pytest.mark.parametrize("kind", ["batches", "gathering loader", "workers", "no workers"])
def test_a_peek_does_not_move_the_state_of_running_batches(numbers, kind):
    dataset = open_shuffled(numbers)
    options = {"workers": {"num_workers": 2}, "no workers": {}}.get(kind)
    options = {} if options is None else options | {"worker_init_fn": int}
    source = dataset.batches() if kind == "batches" else StreamingDataLoader(dataset, 4, **options)
    batches = iter(source)
    seen = batch_ids(islice(batches, 5))
    next(iter(dataset))
    dataset.shuffle_seed += 1
    resumed = open_shuffled(numbers)
    resumed.load_state_dict(source.state_dict())
    assert sorted(seen + ids(resumed)) == ALL


def test_a_subclass_still_adds_to_the_loaders_state(numbers):
    class Noting(StreamingDataset):
        def state_dict(self, num_samples, from_beginning):
            return super().state_dict(num_samples, from_beginning) | {"note": num_samples}

    loader = StreamingDataLoader(Noting(local=numbers, batch_size=4), 4)
    next(iter(loader))
    next(iter(loader.dataset))
    assert (loader.state_dict()["note"], loader.state_dict()["epoch"]) == (4, 0)


def state_after(dataset, samples):
    list(islice(dataset, samples))
    return dataset.state_dict(samples, False)


def test_a_mismatch_says_what_resuming_would_cost(numbers, monkeypatch):
    state = state_after(open_shuffled(numbers), 40)
    cost = "repeats about 24 of that epoch's 100 samples"
    with pytest.raises(ValueError, match=f"{cost}.*MDS_ON_MISMATCH=warn"):
        open_shuffled(numbers, shuffle_algo="py1s").load_state_dict(state)
    for variable, argument in [("warn", None), ("raise", "warn")]:
        monkeypatch.setenv("MDS_ON_MISMATCH", variable)
        dataset = open_shuffled(numbers, shuffle_algo="py1s", on_mismatch=argument)
        with pytest.warns(UserWarning, match=cost):
            dataset.load_state_dict(state)
        assert len(ids(dataset)) == 60
    monkeypatch.setenv("MDS_ON_MISMATCH", "ignore")
    with pytest.raises(ValueError, match=r"MDS_ON_MISMATCH.*raise, defer, warn"):
        open_shuffled(numbers).load_state_dict(state)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_deferred_mismatch_raises_at_every_read_until_the_state_is_replaced(numbers, workers):
    state = state_after(open_shuffled(numbers), 40)
    dataset = open_shuffled(numbers, shuffle_algo="py1s", on_mismatch="defer")
    fresh = dataset.state_dict(0, False)
    dataset.load_state_dict(state)
    assert dataset.state_dict(0, False) == dataset.state_dict(40, True) == state
    for read in [lambda: list(DataLoader(dataset, 4, num_workers=workers)), dataset.batches] * 2:
        with pytest.raises(ValueError, match="can't give the same order"):
            read()
    dataset.load_state_dict(fresh)
    assert sorted(ids(dataset)) == ALL


def test_under_mds_run_a_mismatch_waits_for_the_read(numbers):
    state = state_after(open_shuffled(numbers), 40)
    code = f"""if True:
        import sys; sys.modules["torch"] = None
        from streaming import StreamingDataset
        dataset = StreamingDataset(local={numbers!r}, batch_size=4)
        dataset.load_state_dict({state!r})
        print("loaded", flush=True)
        next(iter(dataset))
    """
    done = subprocess.run([MDS, "run", "--", sys.executable, "-c", code], capture_output=True)
    assert done.stdout == b"loaded\n" and b"can't give the same order" in done.stderr


@pytest.mark.parametrize("method", ["random", "per_stream", "stratified"])
def test_a_finished_epoch_has_no_order_to_protect(open_two, method):
    first = open_two({"choose": 70}, {"choose": 31}, batching_method=method)
    state = first.state_dict(len(list(first)), False)
    second, fresh = (open_two({"choose": 90}, {"choose": 80}) for _ in range(2))
    second.load_state_dict(state)
    fresh.set_epoch(1)
    assert [ids(second), ids(second)] == [[], ids(fresh)]


def test_an_epoch_that_lacks_only_a_short_batch_ends_with_a_warning(open_two):
    state = state_after(open_two({"choose": 70}, {"choose": 31}), 100)
    second = open_two()
    with pytest.warns(UserWarning, match="the last 1 samples"):
        second.load_state_dict(state)
    assert [len(ids(second)), len(ids(second))] == [0, 200]


def test_a_cursor_that_has_ended_has_no_order_to_protect(open_two):
    first = open_two({"choose": 20}, {"choose": 20})
    list(first)
    second = open_two()
    second.load_state_dict(first.state_dict())
    assert [len(ids(second)), len(ids(second))] == [0, 200]


@pytest.mark.parametrize("loader_class", [StreamingDataLoader, StatefulDataLoader])
@pytest.mark.parametrize("new_part", ["3", "1b"])
def test_new_shards_wait_for_the_next_epoch(tmp_path, loader_class, new_part):
    def add(name, first):
        write_numbers(tmp_path / "data" / name, first=first)
        merge_index(tmp_path / "data")

    def open_loader(node):
        dataset = open_shuffled(tmp_path / node, remote=tmp_path / "data")
        return loader_class(dataset, 4, num_workers=2, worker_init_fn=int)

    add("1", 0)
    add("2", 100)
    loader = open_loader("first node")
    seen, state = batch_ids(islice(loader, 10)), loader.state_dict()
    add(new_part, 200)
    for node in ["second node", "third node"]:
        loader = open_loader(node)
        loader.load_state_dict(state)
        seen += batch_ids(islice(loader, 10))
        state = loader.state_dict()
    loader.load_state_dict(state)
    assert sorted(seen + batch_ids(loader)) == list(range(200))
    assert sorted(batch_ids(loader)) == list(range(300))


def test_a_released_state_of_several_streams_resumes_after_one_has_grown(tmp_path, mds):
    def open_dataset():
        streams = [Stream(local=mds.folder / name, proportion=0.5) for name in ["out", "other"]]
        return StreamingDataset(streams=streams, batch_size=4, shuffle=True)

    write_numbers(mds.folder / "out")
    write_numbers(mds.folder / "other", 50, first=100)
    before = open_dataset()
    order, state = ids(before), before.state_dict(40, False)
    state["fingerprint"] = state["fingerprint"].partition(" shards=")[0]
    mds("convert - --format json --out out --append", input=b'{"id": 0, "text": "new"}')
    after = open_dataset()
    after.load_state_dict(state)
    assert ids(after) == order[40:] and len(list(after)) == 151


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2, "persistent_workers": True}])
def test_weights_count_from_the_next_epoch(open_two, workers):
    dataset = open_two({"choose": 80}, {"choose": 20})
    first, second = dataset.streams
    loader = DataLoader(dataset, 4, **workers)
    batches = iter(loader)
    seen = batch_ids(islice(batches, 2))
    first.choose, second.choose = 20, 80
    assert shares(seen + batch_ids(batches)) == [80, 20]
    assert shares(batch_ids(loader)) == [20, 80]
    first.proportion, second.proportion = 3, 1
    dataset.epoch_size = 40
    assert (len(dataset), dataset.epoch_size, shares(batch_ids(loader))) == (40, 40, [30, 10])
    second.repeat = 2
    assert shares(batch_ids(loader)) == [30, 200] and dataset.epoch_size == 230


def test_weights_that_make_no_sense_raise_and_cost_no_epoch(open_two):
    dataset = open_two()
    with pytest.raises(ValueError, match="non-negative"):
        dataset.streams[0].repeat = -1
    dataset.streams[0].choose, dataset.epoch_size = 10, 50
    with pytest.raises(ValueError, match=r"set to 50, but.*110"):
        list(dataset)
    dataset.streams[1].choose = 40
    assert dataset.next_epoch == 0 and shares(ids(dataset)) == [10, 40]


def test_a_copy_has_weights_of_its_own(open_two):
    dataset = open_two()
    dataset.streams[0].choose = 8
    copy = pickle.loads(pickle.dumps(dataset))
    copy.streams[1].choose = 4
    assert [shares(ids(dataset)), shares(ids(copy))] == [[8, 100], [8, 4]]


def test_a_resume_meets_changed_weights_whichever_comes_first(open_two):
    first = open_two()
    first.streams[0].choose = 20
    order, state = ids(first), first.state_dict(40, False)
    for is_loaded_first in [True, False]:
        second = open_two()
        if is_loaded_first:
            second.load_state_dict(state)
        second.streams[0].choose = 20
        if not is_loaded_first:
            second.load_state_dict(state)
        # The loaded epoch has begun, so this is for the one after.
        second.streams[1].choose = 4
        assert ids(second) == order[40:] and shares(ids(second)) == [20, 4]
    forgetful = open_two()
    forgetful.load_state_dict(state)
    with pytest.raises(ValueError, match="weights was 120/"):
        list(forgetful)


def test_a_seed_that_is_set_after_a_resume_counts_from_the_next_epoch(numbers):
    first, other = open_shuffled(numbers), open_shuffled(numbers, shuffle_seed=5)
    order, state = ids(first), first.state_dict(40, False)
    first.load_state_dict(state)
    first.shuffle_seed = 5
    other.set_epoch(1)
    assert [ids(first), ids(first)] == [order[40:], ids(other)]


def test_the_caches_settings_and_a_streams_places_can_be_changed(numbers, served, tmp_path):
    write_numbers(served.root)
    dataset = StreamingDataset(remote=numbers, local=tmp_path / "first", batch_size=4)
    dataset.streams[0].remote, dataset.streams[0].local = served.url, str(tmp_path / "second")
    dataset.cache_limit = limit = (served.root / "index.json").stat().st_size + 4 * 600
    assert ids(dataset) == ALL and len(served.shard_gets()) == 8
    assert sum(map(len, files(tmp_path / "second").values())) <= limit
    dataset.streams[0].validate_hash = "sha1"
    with pytest.raises(ValueError, match="sha1"):
        dataset[0]


@pytest.mark.parametrize("name", ["streams", "num_shards", "samples_per_shard", "shards", "length"])
def test_what_describes_the_data_cannot_be_set(open_two, name):
    dataset = open_two()
    with pytest.raises(AttributeError):
        setattr(dataset, name, [])
    dataset.streams = list(dataset.streams)
    dataset.streams.pop()
    with pytest.raises(ValueError, match="`streams` has been changed"):
        list(dataset)


class Decoding(StreamingDataset):
    def __getitem__(self, at):
        return super().__getitem__(at)


SOURCES = {
    "data set": lambda dataset: dataset,
    "batches": lambda dataset: dataset.batches(),
    "loader": lambda dataset: StreamingDataLoader(dataset, 4, collate_fn=list),
    "stateful loader": lambda dataset: StatefulDataLoader(dataset, 4, collate_fn=list),
}


@pytest.mark.parametrize("by", ["signal", "thread"])
@pytest.mark.parametrize(
    ("kind", "cls"),
    [*((kind, StreamingDataset) for kind in SOURCES), ("data set", Decoding)],
)
def test_a_state_can_be_taken_in_the_middle_of_a_fetch(served, cache, kind, cls, by):
    write_numbers(served.root)
    is_taken, taken, seen = threading.Event(), [], []
    is_held_up = lambda asked: (asked.method, asked.name) == ("GET", "shard.00001.mds")  # noqa: E731
    served.fault = lambda asked: is_held_up(asked) and is_taken.wait(30) and None
    options = {"remote": served.url, "local": cache, "batch_size": 4}
    source = SOURCES[kind](cls(**options))

    def take_state(*_):
        try:
            taken.append((json.loads(json.dumps(source.state_dict())), list(seen)))
        finally:
            is_taken.set()

    def interrupt():
        # The first shard has three batches and a half.
        wait_until(lambda: len(seen) >= 12)
        threading.Event().wait(0.2)
        signal.raise_signal(signal.SIGUSR1) if by == "signal" else take_state()

    usual = signal.signal(signal.SIGUSR1, take_state)
    threading.Thread(target=interrupt).start()
    try:
        for item in source:
            samples = [{"id": number} for number in item["id"]] if kind == "batches" else item
            seen += [sample["id"] for sample in ([item] if kind == "data set" else samples)]
    finally:
        signal.signal(signal.SIGUSR1, usual)
    ((state, trained),) = taken
    resumed = cls(**options)
    if kind == "stateful loader":
        (loader := SOURCES[kind](resumed)).load_state_dict(state)
        rest = [sample["id"] for batch in loader for sample in batch]
    else:
        resumed.load_state_dict(state)
        rest = ids(resumed)
    assert seen == ALL and trained + rest == ALL and 12 <= len(trained) < 16

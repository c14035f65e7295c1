"""A user's code in the pipeline: workers, subclasses and collators."""

import functools
import multiprocessing
import os
import random
import signal
import threading
import time
import traceback

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate, get_worker_info

from mds_streaming import (
    Bucket,
    CSVWriter,
    MDSWriter,
    Pack,
    Pad,
    StreamingDataLoader,
    StreamingDataset,
)
from mds_streaming.loader.batch_options import DEFAULTS
from mds_streaming.transforms import Apply, FromBytes
from mds_streaming.transforms.call import FunctionCall, as_it_is
from support import ALL, batch_ids, result_of, start_light, start_python, wait_until
from test_loader_workers import assert_same, is_running


def opened(folder, kind=StreamingDataset, **options):
    return kind(local=folder, **{"batch_size": 4, **options})


def draw(number):
    return {"id": number, "draws": np.array([random.random(), np.random.rand(), torch.rand(())])}


def draws_of(batches):
    pairs = (zip(batch["id"].tolist(), batch["draws"].tolist(), strict=True) for batch in batches)
    return {number: draws for batch in pairs for number, draws in batch}


def children():
    return {child.pid for child in multiprocessing.active_children()}


def test_global_draws_are_the_same_on_any_workers_and_ranks_and_after_a_resume(numbers):
    def batches(workers, context=None, **options):
        dataset = opened(numbers, shuffle=True, **options)
        return dataset.batches(
            transforms={"id": draw}, workers=workers, multiprocessing_context=context
        )

    before = random.getstate(), torch.get_rng_state().tolist()
    expected = draws_of(batches(1))
    assert len({value for draws in expected.values() for value in draws}) == 300
    assert draws_of(batches(3)) == draws_of(batches(1, "spawn")) == expected
    place = {"batch_size": 2, "world_size": 2, "ranks_per_node": 2}
    halves = [draws_of(batches(2, rank=rank, **place)) for rank in (0, 1)]
    assert halves[0] | halves[1] == expected
    stopped, resumed = batches(2), batches(1)
    first = draws_of([next(stopped)])
    resumed.load_state_dict(stopped.state_dict())
    assert first | draws_of(resumed) == expected
    assert (random.getstate(), torch.get_rng_state().tolist()) == before


def test_without_workers_the_global_generators_are_left_alone(numbers):
    random.seed(0)
    (batch,) = opened(numbers, batch_size=100).batches(transforms={"id": lambda _: random.random()})
    unseeded = random.Random(0)
    assert batch["id"].tolist() == [unseeded.random() for _ in ALL]


@pytest.mark.parametrize("mode", ["process", "thread"])
def test_every_kind_of_value_reaches_a_worker_and_comes_back(tmp_path, mode):
    columns = {"raw": "bytes", "text": "str", "tree": "json", "array": "ndarray", "small": "int8"}
    with MDSWriter(out=str(tmp_path / "mds"), columns=columns) as writer:
        for at in range(8):
            values = {"raw": bytes([at, 1]) * 200_000, "text": "é" * at, "tree": {"a": [at]}}
            writer.write({**values, "array": np.eye(2, 3) * at, "small": at})
    with CSVWriter(out=str(tmp_path / "csv"), columns={"x": "float", "n": "int"}) as writer:
        for at in range(8):
            writer.write({"x": at / 2, "n": at})
    transforms = {
        "raw": [bytes.upper, FromBytes("uint16", (2, -1)), lambda array: array.T],
        ("text", "small"): lambda text, small: (text * 2, repr(small)),
        "tree": [lambda tree: (torch.tensor(tree["a"]), {1}), lambda pair: [pair]],
        "array": torch.from_numpy,
    }
    for name, chains in [("mds", transforms), ("csv", {("x", "n"): lambda *both: repr(both)})]:
        dataset = opened(tmp_path / name)
        there = list(dataset.batches(transforms=chains, workers=2, worker_mode=mode))
        assert_same(there, list(dataset.batches(transforms=chains)))


class Particular(Exception):
    def __init__(self, number, *, why):
        super().__init__(f"{number} is {why}")
        self.number = number


def test_an_exception_keeps_its_type_and_traceback_and_may_be_skipped(numbers):
    class Local(KeyError):
        pass

    for kind, error in [(Particular, Particular(9, why="odd")), (KeyError, Local("odd"))]:

        def fail_at_9(number, error=error):
            if number == 9:
                raise error
            return number

        with pytest.raises(kind) as caught:
            list(opened(numbers).batches(transforms={"id": fail_at_9}, workers=2))
        text = "".join(traceback.format_exception(caught.value))
        assert "in fail_at_9" in text and "sample id 9" in text and "odd" in str(caught.value)
        assert kind is KeyError or caught.value.number == 9
    dataset = opened(numbers)
    assert 9 not in batch_ids(
        dataset.batches(transforms={"id": fail_at_9}, workers=2, on_error="skip")
    )
    assert dataset.stats()["skipped_samples"] == 1


@pytest.mark.parametrize(
    ("function", "options", "kind", "cause"),
    [
        (lambda _: os.kill(os.getpid(), signal.SIGKILL), {}, RuntimeError, "exited unexpectedly"),
        (lambda _: os._exit(0), {}, RuntimeError, "exited unexpectedly"),
        (lambda _: threading.Lock(), {}, TypeError, "lock that can't leave.*num_workers=0"),
        (lambda _: 1, {"multiprocessing_context": "spawn"}, TypeError, "reach.*num_workers=0"),
        (lambda _: (at for at in "ab"), {}, TypeError, "yield from"),
        (lambda _: bytes(2**62), {}, MemoryError, None),
        (int, {"worker_init_fn": lambda worker: 1 / worker}, ZeroDivisionError, "zero"),
        (int, {"worker_init_fn": os._exit}, RuntimeError, "as it started"),
        (int, {"workers": -1}, ValueError, "from 0 to"),
    ],
)
def test_what_is_no_fault_of_a_sample_is_never_skipped(numbers, function, options, kind, cause):
    others = children()
    options = {"transforms": {"id": function}, "workers": 2, "on_error": "skip", **options}
    with pytest.raises(kind, match=cause):
        list(opened(numbers).batches(**options))
    assert children() <= others


def test_workers_end_with_their_iterator(numbers):
    others = children()
    for end in [list, lambda batches: batches.close(), None]:
        batches = opened(numbers).batches(transforms={"id": int}, workers=2)
        assert len(children() - others) == 2
        if end:
            end(batches)
        else:
            del batches
        assert children() <= others


BLOCKED = """
    import multiprocessing, os, signal, time
    def block(number):
        while number == 10:
            open(sys.argv[2], "w").close()
            time.sleep(0.001)
        return number
    dataset = StreamingDataset(local=sys.argv[1], batch_size=4)
    options = {"workers": int(sys.argv[3]), "worker_mode": sys.argv[4]}
    batches = dataset.batches(transforms={"id": block}, **options)
    next(batches)
    while not os.path.exists(sys.argv[2]):
        time.sleep(0.01)
    print([child.pid for child in multiprocessing.active_children()], flush=True)
"""


def test_a_blocked_function_keeps_neither_a_failed_job_alive_nor_a_killed_ones_workers(
    numbers, tmp_path
):
    failing = [
        start_light(BLOCKED + "    sys.exit(3)", numbers, tmp_path / f"{count}{mode}", count, mode)
        for count, mode in [("0", "process"), ("2", "process"), ("2", "thread")]
    ]
    killed = start_light(BLOCKED + "    os._exit(0)", numbers, tmp_path / "killed", "2", "process")
    workers = result_of(killed)
    assert len(workers) == 2
    wait_until(lambda: not any(map(is_running, workers)))
    for process in failing:
        assert process.communicate(timeout=60)[1] == "" and process.returncode == 3


def windows(size, array):
    buffer = np.empty(size)
    for at in range(0, len(array), size):
        buffer[:] = array[at : at + size]
        yield {"window": buffer}


class Windows:
    def __call__(self, array):
        yield from windows(2, array)


@pytest.mark.parametrize("function", [functools.partial(windows, 2), Windows(), Windows().__call__])
def test_a_generator_is_known_beforehand_and_may_use_its_buffer_again(function):
    call = FunctionCall(Apply(function), as_it_is, False)
    rows = call([("array", np.arange(4))], 0, 0)
    assert call.is_generator and [array.tolist() for ((_, array),) in rows] == [[0, 1], [2, 3]]


class Documents(StreamingDataset):
    def __getitem__(self, at):
        number = super().__getitem__(at)["id"]
        return {"id": number, "input_ids": [number + 1] * (1 + number % 5)}


class Pairs(StreamingDataset):
    def get_item(self, at):
        number = super().get_item(at)["id"]
        return torch.full((3,), number), str(number)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_subclass_is_the_first_transform(numbers, workers):
    def as_subclass(number):
        return {"id": number, "input_ids": [number + 1] * (1 + number % 5)}

    for options in [{"pack": Pack(8)}, {"pad": {"input_ids": Pad()}, "bucket": 3}]:
        given = {"shuffle": True, "subset": range(5, 85), "with_ids": True}
        ours, plain = opened(numbers, Documents, **given), opened(numbers, columns=["id"], **given)
        expected = plain.batches(transforms={"id": as_subclass}, steps=30, **options)
        assert_same(list(ours.batches(steps=30, workers=workers, **options)), list(expected))
    dataset = opened(numbers, Documents)
    batches = list(dataset.batches(transforms={"input_ids": sum}, columns=[], workers=workers))
    assert batches[0].keys() == {"input_ids"} and batches[0]["input_ids"].tolist() == [1, 4, 9, 16]
    assert dataset.stats()["samples"] == 100


@pytest.mark.parametrize("workers", [0, 2])
def test_samples_of_any_kind_reach_a_collator(numbers, workers):
    expected = list(DataLoader(opened(numbers, Pairs), 4)) * 2
    loader = StreamingDataLoader(opened(numbers, Pairs), num_workers=workers, steps=30)
    assert_same(list(loader), expected[:30])
    batches = opened(numbers, Pairs).batches(collate_fn=default_collate, workers=workers)
    assert_same(list(batches), expected[:25])
    with pytest.raises(TypeError, match=r"gives a tuple.*`collate_fn`"):
        next(opened(numbers, Pairs).batches(workers=workers, on_error="skip"))


def test_a_collator_gets_buckets_ids_and_marks(numbers):
    options = {"bucket": Bucket(3, by="input_ids"), "steps": 10}
    padded = opened(numbers, Documents).batches(pad={"input_ids": Pad()}, **options)
    listed = opened(numbers, Documents).batches(collate_fn=list, **options)
    for batch, samples in zip(padded, listed, strict=True):
        assert [sample["id"] for sample in samples] == batch["id"].tolist()
    assert listed.state_dict() == padded.state_dict()

    dataset = opened(numbers, batch_size=8, with_ids=True, evaluation="pad")
    batches = dataset.batches(transforms={"id": lambda number: [number]}, collate_fn=list)
    samples = [sample for batch in batches for sample in batch]
    assert len(samples) == 104 and all(it["id"] == [it["sample_id"]] for it in samples)
    assert [sample["sample_id"] for sample in samples if not sample["is_padding"]] == ALL


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"pack": Pack(8, "id")}, "takes no `collate_fn`"),
        ({"dtypes": {"id": "int8"}}, "don't apply"),
        ({"pad": {"id": Pad()}}, "don't apply"),
        ({"tensors": "torch"}, "don't apply"),
        ({"collate_fn": lambda _: next(iter([]))}, "raised StopIteration"),
    ],
)
def test_what_a_collator_would_ignore_is_refused(numbers, options, cause):
    with pytest.raises((ValueError, RuntimeError), match=cause):
        list(opened(numbers).batches(**{"collate_fn": list, **options}))


def test_a_loader_takes_every_option_of_batches(numbers):
    options = DEFAULTS | {"timeout": 0, "tensors": "numpy"}
    batches = list(StreamingDataLoader(opened(numbers), **options))
    assert batch_ids(batches) == ALL and isinstance(batches[0]["id"], np.ndarray)


@pytest.mark.parametrize("is_persistent", [False, True])
def test_a_loaders_workers_are_set_up_as_torchs_and_may_persist(numbers, is_persistent):
    def initialize(worker):
        get_worker_info().dataset.note = worker + 10

    def describe(_):
        info = get_worker_info()
        return np.array([os.getpid(), info.dataset.note - info.id, info.num_workers])

    others = children()
    options = {"num_workers": 2, "worker_init_fn": initialize, "persistent_workers": is_persistent}
    loader = StreamingDataLoader(opened(numbers), transforms={"id": describe}, **options)
    seen = {tuple(row) for _ in range(2) for batch in loader for row in batch["id"].tolist()}
    assert {row[1:] for row in seen} == {(10, 2)} and len(seen) == (2 if is_persistent else 4)
    if is_persistent:
        victim = min(seen)[0]
        os.kill(victim, signal.SIGKILL)
        wait_until(lambda: not os.path.exists(f"/proc/{victim}") or victim not in children())
        assert len(list(loader)) == 25
    del loader
    assert children() <= others


def test_worker_threads_are_initialized_and_run_the_functions(numbers):
    local = threading.local()
    loader = StreamingDataLoader(
        opened(numbers),
        num_workers=2,
        worker_mode="thread",
        worker_init_fn=lambda worker: setattr(local, "worker", worker),
        transforms={"id": lambda _: local.worker},
    )
    assert set(batch_ids(loader)) == {0, 1}


@pytest.mark.parametrize("workers", [0, 1])
def test_a_timeout_ends_the_wait_for_a_function(numbers, workers):
    transforms = {"id": lambda number: time.sleep(3 * (number == 0))}
    loader = StreamingDataLoader(
        opened(numbers), num_workers=workers, timeout=0.2, transforms=transforms
    )
    with pytest.raises(RuntimeError, match=r"DataLoader timed out after 0\.2 seconds"):
        list(loader)


def test_a_function_that_never_stops_computing_in_torch_does_not_crash_the_exit(numbers):
    code = """
        import sys, threading, torch
        from mds_streaming import Bucket, StreamingDataset

        has_begun = threading.Event()

        def compute(number):
            while number == 10:
                has_begun.set()
                torch.ones(100, 100) @ torch.ones(100, 100)

        dataset = StreamingDataset(local=sys.argv[1], batch_size=4)
        batches = dataset.batches(transforms={"id": compute})
        has_begun.wait()
        print(0)
    """
    assert result_of(start_python(code, numbers)) == 0

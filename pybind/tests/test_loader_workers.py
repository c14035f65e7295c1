"""`StreamingDataLoader`'s workers, against torch's."""

import collections
import dataclasses
import multiprocessing
import os
import random
import signal
import threading
import time

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate, get_worker_info

from mds_streaming import StreamingDataLoader, StreamingDataset
from support import ALL, batch_ids, result_of, start_python, wait_until

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Record:
    ids: torch.Tensor
    notes: dict


class Rich(StreamingDataset):
    """Its samples draw from every generator that torch seeds."""

    def __getitem__(self, at):
        number = super().__getitem__(at)["id"]
        info = get_worker_info()
        return {
            "id": number,
            "large": np.full(9000, number, np.float32),
            "blob": bytes([number]) * 70_000,
            "draws": torch.tensor([random.random(), np.random.rand(), torch.rand(()).item()]),
            "worker": [info.id, info.num_workers, info.seed, info.dataset is self] if info else 0,
            "note": getattr(self, "note", ""),
        }


class Simple(StreamingDataset):
    action = staticmethod(lambda number: None)

    def __getitem__(self, at):
        self.action(at)
        return {"id": super().__getitem__(at)["id"], "large": torch.full((5000,), at)}


def note_start(worker):
    dataset = get_worker_info().dataset
    dataset.note = getattr(dataset, "note", "") + f"started {worker} {random.random()}"


def nest(samples):
    from torchvision import tv_tensors
    from transformers import BatchEncoding, BatchFeature

    batch = default_collate(samples)
    ids = batch["id"]
    image = batch["large"][:, :120].reshape(-1, 3, 5, 8)
    read_only = np.frombuffer(samples[0]["blob"], np.uint8)
    return [
        BatchEncoding({"input_ids": ids, "labels": ids}),
        BatchFeature({"pixels": image.contiguous(memory_format=torch.channels_last)}),
        Record(ids.bool(), {"half": image.bfloat16(), "empty": ids[:0], "scalar": ids.sum()}),
        Pair(batch["large"][1:], batch["large"].T),
        (read_only, np.asfortranarray(batch["large"].numpy()), np.array(["a", None]), {1, 2}),
        [ids.to_sparse(), ids.double().requires_grad_(), torch.complex(image, image)],
        tv_tensors.BoundingBoxes(image[0, 0, :, :4], format="XYWH", canvas_size=(9, 7)),
    ]


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, torch.Tensor):
        assert (ours.dtype, ours.requires_grad) == (theirs.dtype, theirs.requires_grad)
        assert torch.equal(ours.to_dense(), theirs.to_dense()) and vars(ours) == vars(theirs)
        assert ours.is_sparse or ours.stride() == theirs.clone().stride()
    elif isinstance(ours, np.ndarray):
        assert ours.dtype == theirs.dtype and np.array_equal(ours, theirs) and ours.flags.writeable
    elif dataclasses.is_dataclass(ours):
        assert_same(vars(ours), vars(theirs))
    elif hasattr(ours, "items"):
        assert_same(list(ours.items()), list(theirs.items()))
    elif isinstance(ours, list | tuple):
        for own, other in zip(ours, theirs, strict=True):
            assert_same(own, other)
    else:
        assert ours == theirs


def assert_like_torchs(folder, epochs=2, **options):
    def run(kind):
        torch.manual_seed(0)
        random.seed(0)
        np.random.seed(0)
        dataset = Rich(local=folder, batch_size=7, shuffle=True)
        loader = kind(dataset, **{"batch_size": 7, "num_workers": 2, **options})
        # All are kept, so none may be written over.
        return [list(loader) for _ in range(epochs)], torch.rand(())

    assert_same(run(StreamingDataLoader), run(DataLoader))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 0},
        {"num_workers": 3, "drop_last": True, "prefetch_factor": 1},
        {"batch_size": None},
        {"batch_size": 5},
        {"collate_fn": nest},
        {"worker_init_fn": note_start, "persistent_workers": True},
    ],
)
def test_batches_and_seeds_are_torchs(numbers, options):
    import torchvision  # noqa: F401
    import transformers.feature_extraction_utils  # noqa: F401, once and not in each worker

    assert_like_torchs(numbers, **options)


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_every_start_method_works(numbers, method):
    options = {"worker_init_fn": note_start, "persistent_workers": True}
    assert_like_torchs(numbers, multiprocessing_context=method, **options)


def loader_of(folder, action=None, **options):
    dataset = Simple(local=folder, batch_size=4)
    if action:
        dataset.action = action
    return StreamingDataLoader(dataset, **{"batch_size": 4, "num_workers": 2, **options})


def ring_mappings():
    with open("/proc/self/maps") as file:
        return file.read().count("mds-batches")


def test_slots_are_used_again_and_no_descriptor_or_segment_is_made(numbers):
    def collate(samples):
        batch = default_collate(samples)
        assert not batch["large"].is_shared()
        return batch

    mappings = ring_mappings()
    addresses = set()
    descriptors = set()
    for step, batch in enumerate(loader_of(numbers, collate_fn=collate)):
        assert batch["large"][:, 0].tolist() == batch["id"].tolist()
        addresses.add(batch["large"].data_ptr())
        descriptors |= {len(os.listdir("/proc/self/fd"))} if step > 2 else set()
    assert len(addresses) <= 12 and len(descriptors) == 1
    del batch
    assert ring_mappings() <= mappings


def test_batches_that_grow_and_tensors_that_a_collator_keeps_stay_whole(numbers):
    kept = []

    def collate(samples):
        kept.append(default_collate([sample["large"] for sample in samples]))
        assert [int(rows[0, -1]) % 4 for rows in kept] == [0] * len(kept)
        assert len({int(rows[0, 0]) for rows in kept}) == len(kept)
        first = samples[0]["id"]
        return kept[-1], default_collate([torch.full((first**2 * 100 + 1,), first)] * 2)

    for first, (large, growing) in zip(
        range(0, 100, 4), loader_of(numbers, collate_fn=collate), strict=True
    ):
        assert (large[0] == first).all() and (growing == first).all()


def fail_at_50(number):
    if number == 50:
        raise KeyError("the user's own")


@pytest.mark.parametrize("mode", ["process", "thread"])
def test_an_exception_comes_in_its_turn_with_its_type_and_traceback(numbers, mode):
    seen = []
    with pytest.raises(KeyError, match=rf"(?s)worker {mode} 0.*in fail_at_50.*the user's own"):
        for batch in loader_of(numbers, fail_at_50, worker_mode=mode):
            seen += batch["id"].tolist()
    assert seen == ALL[:48]
    with pytest.raises(ZeroDivisionError, match=f"worker {mode} 0"):
        list(loader_of(numbers, worker_init_fn=lambda worker: 1 / worker, worker_mode=mode))


def test_a_batch_that_cannot_be_sent_is_an_error(numbers):
    with pytest.raises(TypeError, match="cannot pickle"):
        list(loader_of(numbers, collate_fn=lambda _: threading.Lock()))


@pytest.mark.parametrize(
    "death", [lambda: os.kill(os.getpid(), signal.SIGKILL), lambda: os._exit(0)]
)
def test_a_workers_death_is_reported_and_persistent_ones_start_again(numbers, death):
    loader = loader_of(numbers, lambda number: number == 50 and death(), persistent_workers=True)
    with pytest.raises(
        RuntimeError, match=r"DataLoader worker \(pid.*(killed by signal|exited unexpectedly)"
    ):
        list(loader)
    del loader.dataset.action
    assert batch_ids(loader) == ALL


def test_persistent_workers_start_again_after_a_death_during_the_training_step(numbers):
    loader = loader_of(numbers, collate_fn=lambda _: os.getpid(), persistent_workers=True)
    with pytest.raises(RuntimeError, match="killed by signal"):
        for worker in loader:
            os.kill(worker, signal.SIGKILL)
            time.sleep(60)
    assert len(pids := list(loader)) == 25 and worker not in pids


@pytest.mark.parametrize("mode", ["process", "thread"])
def test_a_timeout_is_kept(numbers, mode):
    loader = loader_of(
        numbers, lambda number: number == 9 and time.sleep(4), timeout=0.5, worker_mode=mode
    )
    with pytest.raises(RuntimeError, match=r"DataLoader timed out after 0\.5 seconds"):
        list(loader)


@pytest.mark.parametrize("mode", ["process", "thread"])
def test_persistent_workers_drop_an_abandoned_epoch_and_end_with_their_loader(numbers, mode):
    others = set(multiprocessing.active_children())
    loader = loader_of(numbers, persistent_workers=True, worker_mode=mode)
    abandoned = iter(loader)
    next(abandoned)
    assert batch_ids(loader) == ALL and loader.dataset.next_epoch == 2
    with pytest.raises(RuntimeError, match="gone on to another iterator"):
        next(abandoned)
    del loader, abandoned
    assert set(multiprocessing.active_children()) <= others


def is_running(process):
    try:
        with open(f"/proc/{process}/stat") as file:
            return file.read().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_a_killed_loader_leaves_no_process_and_needs_no_room_in_dev_shm(numbers):
    code = """
        import json, multiprocessing, os, sys, time
        import torch
        from test_loader_workers import loader_of

        def refuse(*_):
            raise OSError("/dev/shm is full")

        multiprocessing.context.BaseContext.Lock = torch.UntypedStorage._new_shared = refuse
        batches = iter(loader_of(sys.argv[1]))
        [next(batches) for _ in range(6)]
        print(json.dumps([child.pid for child in multiprocessing.active_children()]), flush=True)
        os._exit(0)
    """
    workers = result_of(start_python(code, numbers))
    assert len(workers) == 2
    wait_until(lambda: not any(map(is_running, workers)))


def test_threads_run_side_by_side_and_give_the_same_batches(numbers):
    both_are_in = threading.Barrier(2, timeout=20)
    threaded = loader_of(
        numbers, lambda number: number in (0, 4) and both_are_in.wait(), worker_mode="thread"
    )
    assert_same(list(threaded), list(loader_of(numbers)))


def test_threads_are_refused_where_they_would_share_an_iterators_state(numbers):
    class Holding(StreamingDataset):
        def __iter__(self):
            yield from super().__iter__()

    with pytest.raises(TypeError, match="use processes"):
        StreamingDataLoader(Holding(local=numbers), worker_mode="thread")


@pytest.mark.parametrize("workers", [0, 2])
def test_pinning_happens_off_the_trainers_thread(numbers, workers, monkeypatch):
    pinners = set()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(
        torch.Tensor,
        "pin_memory",
        lambda tensor, *_: pinners.add(threading.get_ident()) or tensor + 1000,
    )
    loader = loader_of(numbers, pin_memory=True, num_workers=workers)
    assert batch_ids(loader) == [1000 + number for number in ALL]
    assert len(pinners) == (2 if workers else 1)

"""Measures how fast ready rows reach the device, beside the two limits on that."""

import time
from functools import partial
from itertools import islice, repeat

import torch
from torch.utils.data import DataLoader, default_collate

from gpu_checks import data, pipelines
from gpu_checks.rig import rounds
from gpu_checks.task import BANDWIDTH, Task

WORKERS = 4

#: More than any source holds ready, so that none is timed on work that it did beforehand.
WARM_UP_BATCHES = 16


def gigabytes_per_second(rig, tensors, seconds):
    for _ in islice(tensors, WARM_UP_BATCHES):
        pass
    rig.synchronize()
    start, size = time.perf_counter(), 0
    for number, tensor in zip(rounds(seconds), tensors, strict=False):
        size += tensor.nbytes
        # Otherwise far more work could be queued than there is time for.
        if number % 256 == 255:
            rig.synchronize()
    rig.synchronize()
    return size / (time.perf_counter() - start) / 1e9


def measure(batch_size, rig, seconds):
    def dataset():
        return pipelines.open_dataset(data.rows(rig), batch_size)

    def native(device):
        batches = dataset().batches(device=device, tensors="torch", steps=pipelines.ENDLESS)
        return (batch["tokens"] for batch in batches)

    def bare_copies():
        pinned = torch.zeros((batch_size, data.LENGTH), dtype=torch.int32, pin_memory=rig.is_gpu)
        there = torch.empty(pinned.shape, dtype=pinned.dtype, device=rig.device)
        return (there.copy_(source, non_blocking=True) for source in repeat(pinned))

    def uploaded(loader):
        batches = (batch for epoch in repeat(loader) for batch in epoch)
        return (batch["tokens"].to(rig.device, non_blocking=True) for batch in batches)

    workers = {"num_workers": min(WORKERS, rig.cores), "persistent_workers": True}
    ours = {"batch_size": batch_size, "collate_fn": collate, **workers}
    sources = {
        "gathering alone": lambda: native(None),
        "a bare pinned copy": bare_copies,
        "batches()": lambda: native(rig.device),
        "our workers": lambda: uploaded(pipelines.loader(rig, rig.device, **ours)),
        "torch's workers": lambda: uploaded(
            DataLoader(dataset(), batch_size, pin_memory=rig.is_gpu, **workers)
        ),
    }
    each = seconds / 2 / len(sources)
    return {name: f"{gigabytes_per_second(rig, own(), each):.2f}" for name, own in sources.items()}


def collate(samples):
    """With any collator of the user's, our loader runs its workers and not `batches`."""
    return default_collate(samples)


TASKS = [
    Task(f"bandwidth: {size} rows of 8 KiB", partial(measure, size), 5, BANDWIDTH, "speed")
    for size in [32, 256]
]

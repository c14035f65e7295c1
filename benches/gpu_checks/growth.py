"""Checks that nothing grows over hundreds of epochs."""

import multiprocessing
import os
from functools import cache, partial
from pathlib import Path
from statistics import median

import torch

from gpu_checks import data, pipelines
from gpu_checks.compare import copy_of
from gpu_checks.rig import MIB, rounds
from gpu_checks.task import CheckFailed, NotMeasured, Task
from mds_streaming import Pack

LEAST_EPOCHS, MOST_EPOCHS = 200, 300

#: A batch then has 0.5 MiB or more. Losing one in each epoch makes 33 MiB or more in a third of the
#: epochs, which is over each tolerance for memory.
BATCH = 64


def resident_mib():
    """Of this process and its workers."""
    ids = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
    pages = sum(int(Path(f"/proc/{own}/statm").read_text().split()[1]) for own in ids)
    return pages * os.sysconf("SC_PAGE_SIZE") / MIB


def pinned_mib():
    """The driver has no count of pinned memory, so this adds up the mappings that it makes."""
    size = 0
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, mode, *_ = line.split()
        if mode.endswith("s") and ("/dev/zero" in line or "/dev/nvidia" in line):
            start, end = span.split("-")
            size += int(end, 16) - int(start, 16)
    return size / MIB


@cache
def can_see_pinned(rig):
    """Drivers may map it otherwise, and a blind gauge must not report that nothing grew."""
    before = pinned_mib()
    # This works only once, since torch keeps the block.
    torch.empty(64 * MIB, dtype=torch.uint8, pin_memory=True)
    return pinned_mib() - before >= 32


def gauges_of(rig):
    """Each has a function, a unit and a tolerance."""

    def used_mib():
        free, total = torch.cuda.mem_get_info(rig.device)
        return (total - free) / MIB

    gauges = {}
    if rig.is_gpu:
        gauges["tensors"] = (lambda: torch.cuda.memory_allocated(rig.device) / MIB, " MiB", 4)
        gauges["GPU"] = (used_mib, " MiB", 24)
        if can_see_pinned(rig):
            gauges["pinned"] = (pinned_mib, " MiB", 8)
    gauges["host"] = (resident_mib, " MiB", 32)
    gauges["threads"] = (lambda: len(os.listdir("/proc/self/task")), "", 8)
    gauges["files"] = (lambda: len(os.listdir("/proc/self/fd")), "", 8)
    return gauges


def check(epochs_of, rig, seconds):
    open_epoch, gauges = epochs_of(rig), gauges_of(rig)
    readings = []
    for _ in rounds(seconds, least=3, most=MOST_EPOCHS):
        for batch in open_epoch():
            copy_of(rig, batch)
        rig.synchronize()
        readings.append({name: read() for name, (read, _, _) in gauges.items()})

    # Caches fill in the first third. Medians, since an epoch's threads end a little after it.
    third = len(readings) // 3
    middle, last = readings[-2 * third : -third], readings[-third:]
    notes, too_much = [], []
    for name, (_, unit, tolerance) in gauges.items():
        grown = median(it[name] for it in last) - median(it[name] for it in middle)
        notes.append(f"{name} {round(grown):+}{unit}")
        if grown > tolerance:
            too_much.append(notes[-1])
    if rig.is_gpu and "pinned" not in gauges:
        notes.append("pinned not measured")
    span = f"{len(readings)} epochs; over the last {third}"
    if len(readings) < LEAST_EPOCHS:
        raise NotMeasured(f"only {span}: {', '.join(notes)}. Raise --effort.")
    if too_much:
        raise CheckFailed(f"{span}: {', '.join(too_much)}")
    return f"{span}: {', '.join(notes)}"


def native(rig, **options):
    dataset = pipelines.open_dataset(data.few_rows(rig), BATCH)
    return partial(dataset.batches, device=rig.device, **{"tensors": "torch", **options})


def packed(rig):
    # Each thread may keep freed memory, and many would take hundreds of epochs to level off.
    return native(rig, pack=Pack(data.LENGTH, "tokens", layout="transformers"), threads=2)


def lent(rig):
    rig.require_gpu()
    open_epoch = native(rig, tensors="dlpack")
    return lambda: ({"tokens": torch.from_dlpack(batch["tokens"])} for batch in open_epoch())


def workers(rig):
    options = {"folder": data.few_rows(rig), "batch_size": BATCH, "persistent_workers": True}
    return partial(iter, pipelines.loader(rig, rig.device, **options))


EPOCHS = {"batches": native, "packed": packed, "DLPack": lent, "a loader's workers": workers}
TASKS = [
    Task(f"no growth: {name}", partial(check, epochs_of), 10, process="growth")
    for name, epochs_of in EPOCHS.items()
]

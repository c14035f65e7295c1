"""Checks that uploads use torch's memory, even when torch has cached nearly all of the GPU's."""

import gc
import time
from functools import partial

import torch

from gpu_checks import pipelines
from gpu_checks.compare import bytes_of, compare
from gpu_checks.rig import MIB, rounds
from gpu_checks.task import CheckFailed, NotMeasured, Task

#: The driver needs a little for itself. An epoch's batches take several times this.
LEFT_FREE = 64 * MIB


def fill_cache(rig):
    """Gives the bytes that are still free."""
    gc.collect()
    rig.synchronize()
    torch.cuda.empty_cache()
    blocks = []
    size = torch.cuda.mem_get_info(rig.device)[0]
    while (size := min(size, torch.cuda.mem_get_info(rig.device)[0] - LEFT_FREE)) > 16 * MIB:
        try:
            blocks.append(torch.empty(size, dtype=torch.uint8, device=rig.device))
        except torch.cuda.OutOfMemoryError:
            size //= 2
    # The blocks stay in torch's cache, for another stream than the one that uploads.
    return torch.cuda.mem_get_info(rig.device)[0]


def check_full_cache(open_epoch, rig, seconds):
    rig.require_gpu()
    if torch.cuda.get_allocator_backend() != "native":
        raise NotMeasured("needs torch's native allocator")
    if rig.properties.is_integrated:
        raise NotMeasured("this GPU's memory is the host's, so it isn't filled")
    expected = list(open_epoch(rig, None))
    free = fill_cache(rig)
    before = torch.cuda.memory_stats(rig.device)
    batches = list(open_epoch(rig, rig.device))
    after = torch.cuda.memory_stats(rig.device)
    allocations, allocated, releases = (
        after[name] - before[name]
        for name in [
            "allocation.all.allocated",
            "allocated_bytes.all.allocated",
            "num_alloc_retries",
        ]
    )
    compare(rig, batches, expected, "keeping")
    size, tensors = sum(map(bytes_of, batches)), sum(map(len, batches))
    if size <= free:
        raise NotMeasured(f"{free // MIB} MiB could not be filled")
    if allocations != tensors:
        raise CheckFailed(f"{tensors} tensors took {allocations} of torch's allocations")
    if allocated < size:
        raise CheckFailed(f"torch allocated {allocated} bytes for batches of {size}")
    return f"{size // MIB} MiB of batches, with {free // MIB} MiB free; cache flushes: {releases}"


def check_abandoned(open_epoch, rig, seconds):
    """Passes are dropped while their uploads are under way."""
    rig.require_gpu()
    gc.collect()
    before, passes = torch.cuda.memory_allocated(rig.device), 0
    for _ in rounds(seconds, least=3, most=20):
        next(iter(open_epoch(rig, rig.device)))
        passes += 1
    # Their threads end a little later.
    for _ in rounds(3):
        gc.collect()
        if (kept := torch.cuda.memory_allocated(rig.device) - before) <= 0:
            return f"{passes} passes keep nothing"
        time.sleep(0.05)
    raise CheckFailed(f"{passes} passes keep {kept} bytes")


EPOCHS = {"batches": partial(pipelines.rows, steps=None), "a loader's workers": pipelines.loader}
TASKS = [
    Task(f"{kind}: {name}", partial(check, open_epoch), seconds, process="memory")
    for kind, check, seconds in [
        ("torch's cache is full", check_full_cache, 3),
        ("abandoned passes", check_abandoned, 1.5),
    ]
    for name, open_epoch in EPOCHS.items()
]

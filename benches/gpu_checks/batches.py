"""Checks that every byte of every kind of batch arrives."""

from functools import partial

from gpu_checks import pipelines
from gpu_checks.compare import CONSUMERS, check_consumers, first_batches
from gpu_checks.task import Task


def check(on_device, on_host, rig, seconds):
    expected = first_batches(on_host(rig, None), seconds / 2 / (len(CONSUMERS) + 1))
    return check_consumers(rig, partial(on_device, rig, rig.device), expected)


def task(name, on_device, on_host=None, seconds=1.5):
    return Task(f"bytes: {name}", partial(check, on_device, on_host or on_device), seconds)


def resumed(name, pipeline, seconds):
    """It must equal the run that never stopped."""
    return task(f"resuming {name}", partial(pipelines.resuming, pipeline), pipeline, seconds)


TASKS = [
    task("rows of one shape", pipelines.rows),
    task("padded and cast", pipelines.padded),
    task("flat", pipelines.flat),
    task("packed", pipelines.packed),
    task("packed for transformers", pipelines.packed_for_transformers),
    task("packed and shifted", pipelines.packed_and_shifted),
    task("filtered into buckets", pipelines.bucketed),
    task("a mixture", pipelines.mixed),
    task("functions on workers", pipelines.functions_on_workers, seconds=3),
    task("images in bfloat16", pipelines.images, seconds=3),
    task("a collator", pipelines.collated),
    task("a loader's workers", pipelines.loader, seconds=3),
    task("a loader with pin_memory", pipelines.pinning_loader, seconds=3),
    task("DLPack", pipelines.lent, pipelines.padded),
    task(
        "DLPack, packed",
        partial(pipelines.lent, open_batches=pipelines.mixed),
        pipelines.mixed,
    ),
    resumed("a packed mixture", pipelines.mixed, 2),
    resumed("a loader's workers", pipelines.loader, 5),
]

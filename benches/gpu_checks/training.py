"""Measures real training steps, fed by us and by upstream, beside those that need no feeding."""

import gc
import os
import time
import traceback
from functools import partial
from itertools import islice, repeat

from gpu_checks import jobs, upstream
from gpu_checks.task import TRAINING, CheckFailed, Task, require, summary

#: The default of `batches`.
OUR_PREFETCH = 8


def steps_per_second(step, batches, seconds, held=0, workers=1):
    """The `held` batches that a loader makes ahead are dropped first, or they would hide its pace.

    Workers deliver in waves, so whole waves are timed if there is time for that.
    """
    for _ in islice(batches, held):
        pass
    step(next(batches))
    start, steps = time.perf_counter(), 0
    while True:
        step(next(batches))
        steps += 1
        taken = time.perf_counter() - start
        if taken > (seconds if steps % workers == 0 else 1.5 * seconds):
            return steps / taken


def shapes_of(batch):
    return {name: (tensor.shape, tensor.dtype, tensor.device) for name, tensor in batch.items()}


def upstreams_best(rig, job, step, example, seconds):
    """Its best rate and that number of workers; or else why there is none."""
    rates, reason = {}, None
    for workers in upstream.worker_counts(rig):
        try:
            require("streaming")
            batches = upstream.batches(rig, job, workers)
            if (theirs := shapes_of(next(batches))) != shapes_of(example):
                raise CheckFailed(f"its batches are not like ours: {theirs}")
            held = (upstream.PREFETCH_FACTOR + 1) * workers
            rates[workers] = steps_per_second(step, batches, seconds, held, workers)
        # Such as a /dev/shm that is too small for torch's workers. That is not our failure.
        except Exception as error:
            traceback.print_exc(0)
            reason = summary(error)
        # This ends its workers, which poll even when idle.
        batches = None
        gc.collect()
    best = max(rates, key=rates.get, default=None)
    return rates.get(best), best, reason


def measure(job_class, rig, seconds):
    require(*job_class.packages)
    # The tokenizer's own threads don't survive the fork of a worker.
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    job = job_class(rig)
    step, example = job.make_step(rig), next(job.ours())
    for _ in range(3):
        step(example)
    # Six turns at most. The rest is for imports, and for starting workers.
    turn = seconds / 12
    # First and last, which shows how much the machine's own speed moves.
    unfed = [steps_per_second(step, repeat(example), turn)]
    ours = steps_per_second(step, job.ours(), turn, held=OUR_PREFETCH)
    theirs, workers, reason = upstreams_best(rig, job, step, example, turn)
    unfed.append(steps_per_second(step, repeat(example), turn))
    limit = sum(unfed) / 2
    cells = {
        "a batch that is there": f"{limit * job.units_per_step:,.0f} {job.unit}/s "
        f"± {max(unfed) / limit - 1:.1%}, in batches of {job.batch_size}",
        "fed by us": f"{ours / limit:.1%}",
        "fed by upstream": f"{theirs / limit:.1%}, {workers} workers" if theirs else "not measured",
    }
    return cells | ({"note": f"upstream: {reason}"} if reason else {})


JOBS = {
    "Llama, ready tokens": jobs.ReadyTokens,
    "Llama, raw text": jobs.RawText,
    "ResNet, JPEGs": jobs.Photos,
}
TASKS = [
    Task(f"training: {name}", partial(measure, job), 24, TRAINING, "speed")
    for name, job in JOBS.items()
]

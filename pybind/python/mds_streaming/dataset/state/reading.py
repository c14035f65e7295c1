"""A data set's passes: its samples through whatever a subclass overrides, or Rust's batches."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, cast

from mds_streaming._native import Batches as NativeBatches
from mds_streaming._native import Job, Position, Samples, Start, show_step
from mds_streaming.dataset import attributes, hooks, own_order
from mds_streaming.dataset.batches import Batches, describe_batches, gpu_memory, tensor_maker
from mds_streaming.dataset.core import DatasetCore
from mds_streaming.dataset.padding import marked
from mds_streaming.dataset.page import checked
from mds_streaming.dataset.rank import tell, worker_place
from mds_streaming.dataset.state.cursor import Cursor
from mds_streaming.dataset.state.one_pass import Stateful


def read(dataset: DatasetCore, cursor: Cursor) -> Iterator[Any]:
    """One worker's samples, for a pass that was announced."""
    job, notices = _begin(dataset)
    start = dataset._passes.start_of(cursor, job)
    marks_padding = hooks.marks_padding(dataset)
    is_plain = hooks.reads_plainly(dataset) and not (
        marks_padding or hooks.may_hold_samples(dataset)
    )
    worker = cursor.worker
    if hooks.has_own_order(dataset):
        ids = own_order.ids_of_worker(dataset, start, worker)
        if not len(ids):
            cursor.has_ended = True
            return
        job, start, worker = job.of_one_reader(ids, worker[1]), Start.of_epoch(0), (0, 1)
    samples = Samples(dataset._native, job, start, worker, cursor.skipped, not is_plain)
    if cursor.worker[0] == 0:
        tell(notices + samples.notices())
    if is_plain:
        cursor.native_count = samples.delivered()
        yield from samples
    else:
        get = dataset.__getitem__
        for sample_id in samples:
            sample = get(sample_id)
            if marks_padding:
                sample = marked(sample, samples.is_latest_padding())
            cursor.delivered += 1
            cursor.latest = sample
            yield sample
    cursor.latest = None
    cursor.has_ended = True


def open_batches(dataset: DatasetCore, given: Mapping[str, Any]) -> Batches:
    options = describe_batches(dataset, given)
    convert = tensor_maker(options)
    options["gpu_memory"] = gpu_memory(options)
    job, notices = _begin(dataset)
    joined, worker = dataset._passes.join_batches(job, given), worker_place() or (0, 1)
    native = NativeBatches(dataset._native, job, dataset._rank.shared(), joined, worker, options)
    tell(notices + native.notices)
    of_epoch = native.start.epoch_steps() if worker == (0, 1) else None
    length = of_epoch if given["steps"] is None else given["steps"]
    reopen = partial(open_batches, dataset, given)
    draw = partial(_show_step, dataset, job, given)
    return Batches(cast(Stateful, dataset), native, convert, reopen, length, draw)


def _show_step(
    dataset: DatasetCore,
    job: Job,
    given: Mapping[str, Any],
    position: Position,
    shown: Mapping[str, Any],
) -> str:
    options = describe_batches(dataset, given)
    step = partial(show_step, dataset._native, job, dataset._rank.shared(), position, options)

    def draw(warning: str | None) -> str:
        return step({**shown, "warning": warning})

    return checked(draw) if options["running_workers"].has_calls() else draw(None)


def _begin(dataset: DatasetCore) -> tuple[Job, list[str]]:
    if dataset.batch_size is None:
        raise ValueError(
            "Please pass `batch_size` to StreamingDataset, the same as to the DataLoader: "
            "the order depends on it"
        )
    if not attributes.is_same(dataset.streams, dataset._opening.streams):
        raise ValueError("`streams` has been changed since the data set was opened")
    world, notices = dataset._rank.world()
    dataset._has_begun = True
    dataset._counting()
    return dataset._job_in(world), notices

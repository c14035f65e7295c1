"""A data set's passes: its samples through whatever a subclass overrides, or Rust's batches."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from mds_streaming import _attributes, _own_order
from mds_streaming._cursor import Cursor
from mds_streaming._native import Batches as NativeBatches
from mds_streaming._native import Job, Samples, Start
from mds_streaming._padding import marked
from mds_streaming._rank import tell, worker_place
from mds_streaming.batches import Batches, describe_batches, tensor_maker

if TYPE_CHECKING:
    from mds_streaming.dataset import StreamingDataset


def read(dataset: "StreamingDataset", cursor: Cursor) -> Iterator[Any]:
    """One worker's samples, for a pass that was announced."""
    job, notices = _begin(dataset)
    start = dataset._passes.start_of(cursor, job)
    marks_padding = dataset._marks_padding()
    is_plain = dataset._reads_plainly() and not (marks_padding or dataset._may_hold_samples())
    worker = cursor.worker
    if _own_order.is_used_by(dataset):
        ids = _own_order.ids_of_worker(dataset, start, worker)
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


def open_batches(dataset: "StreamingDataset", given: Mapping[str, Any]) -> Batches:
    dataset._check_for_batches()
    options = describe_batches(given)
    convert = tensor_maker(options)
    options["is_copied_at_once"] = convert is not None
    job, notices = _begin(dataset)
    if given["steps"] is not None and not dataset._evaluation:
        notices += dataset._passes.continue_run(job, given["steps"])
    with dataset._passes.trial_pass(job) as start:
        native = NativeBatches(dataset._native, job, start, worker_place() or (0, 1), options)
    tell(notices + native.notices)
    batches = Batches(dataset, native, convert, lambda: open_batches(dataset, given))
    dataset._passes.note(
        batches._pass, given, given["steps"] is not None and not dataset._evaluation
    )
    return batches


def _begin(dataset: "StreamingDataset") -> tuple[Job, list[str]]:
    if dataset.batch_size is None:
        raise ValueError(
            "Please pass `batch_size` to StreamingDataset, the same as to the DataLoader: "
            "the order depends on it"
        )
    if not _attributes.is_same(dataset.streams, dataset._opening.streams):
        raise ValueError("`streams` has been changed since the data set was opened")
    world, notices = dataset._rank.world()
    dataset._has_begun = True
    dataset._counting()
    return dataset._job_in(world), notices

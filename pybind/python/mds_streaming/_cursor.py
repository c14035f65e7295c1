"""One worker's place in one pass, which is what torchdata's `StatefulDataLoader` saves."""

import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any

from mds_streaming import _native

#: Tells a cursor from a position of the whole job.
TAG = "mds_cursor"


class Cursor:
    """`start` stays `None` until the pass has taken its epoch."""

    def __init__(self, start: _native.Start | None, skipped: int = 0) -> None:
        self.start, self.skipped = start, skipped
        #: The pass's job, once it has begun.
        self.job: _native.Job | None = None
        #: Rust counts the samples that it makes by itself, and `delivered` counts the others.
        self.native_count: _native.Count | None = None
        self.delivered = skipped
        self.has_ended = False
        self._saved: dict[str, Any] | None = None

    @property
    def taken(self) -> int:
        return self.native_count.get() if self.native_count else self.delivered

    def save(
        self, job: Callable[[], _native.Job], upcoming: _native.Start, worker: tuple[int, int]
    ) -> dict[str, Any]:
        saved = self._saved
        if saved is None:
            own_job = self.job or job()
            # After one sample, since the very start of an epoch has no fingerprint.
            checkpoint = json.loads(own_job.checkpoint(self.start or upcoming, 1))
            saved = {TAG: 1, "after_one": checkpoint, "shape": _shape(own_job, worker)}
            self._saved = saved if self.start else None
        return saved | {"taken": self.taken} | ({"ended": True} if self.has_ended else {})


def without_unfinished_batch(saved: dict[str, Any], dataset: object) -> dict[str, Any]:
    """A saved cursor, less the samples that a DataLoader has taken for a batch that it is still
    making. There are some if the state is taken by another thread, or in a signal's handler."""
    for frame in _frames_of_all_threads():
        if frame.f_globals.get("__name__") != "torch.utils.data._utils.fetch":
            continue
        fetch = frame.f_locals
        if getattr(fetch.get("self"), "dataset", None) is dataset and "data" in fetch:
            size = len(fetch["possibly_batched_index"]) if fetch["self"].auto_collation else 1
            is_collating = size == 1 or len(fetch["data"]) > 0
            unfinished = saved["taken"] % size or (size if is_collating else 0)
            return {**saved, "taken": max(0, saved["taken"] - unfinished), "ended": False}
    return saved


def _frames_of_all_threads() -> Iterator[FrameType]:
    frame: FrameType | None
    for frame in sys._current_frames().values():
        while frame:
            yield frame
            frame = frame.f_back


class LoadedCursor:
    """A saved cursor that the next pass of the process that loaded it goes on from."""

    def __init__(
        self,
        saved: Mapping[str, Any],
        job: _native.Job,
        worker: tuple[int, int],
        record: _native.RankRecord,
        on_mismatch: str,
    ) -> None:
        """`record` is a copy of the rank's, which this changes."""
        if saved[TAG] != 1:
            raise ValueError(f"this cursor is of version {saved[TAG]}, so it needs a later release")
        if saved["shape"] != _shape(job, worker):
            raise ValueError(
                f"the cursor was saved with {saved['shape']}, and can't go on with "
                f"{_shape(job, worker)}: only StreamingDataLoader's state moves between those"
            )
        self.saved, self.process = saved, os.getpid()
        #: The samples taken since the pass's start.
        self.taken = int(saved["taken"])
        checkpoint = saved["after_one"]
        try:
            policy = "raise" if saved.get("ended") else on_mismatch
            notice = record.load(job, json.dumps(checkpoint), policy, rewound=1)
        except ValueError:
            if not saved.get("ended"):
                raise
            # A pass that has ended has no order to protect, and nothing is left of it.
            beyond_the_end = checkpoint | {"sample_in_epoch": 1 << 53}
            notice = record.load(job, json.dumps(beyond_the_end), on_mismatch)
        if notice and worker[0] == 0:
            warnings.warn(notice, stacklevel=4)
        #: The rank's record at the pass's start.
        self.snapshot = record.snapshot()


def _shape(job: _native.Job, worker: tuple[int, int]) -> str:
    nodes, ranks_per_node, batch_size = job.shape()
    ranks = f"{nodes} x {ranks_per_node} ranks"
    return f"{ranks}, batches of {batch_size} and worker {worker[0]} of {worker[1]}"

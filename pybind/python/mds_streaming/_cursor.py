"""One worker's place in one pass, which is what torchdata's `StatefulDataLoader` saves."""

import json
import os
from collections.abc import Callable, Mapping
from typing import Any

from mds_streaming import _native

#: Tells a cursor from a position of the whole job.
TAG = "mds_cursor"


class Cursor:
    """`start` stays `None` until the pass has taken its epoch."""

    def __init__(self, start: _native.Start | None, skipped: int = 0) -> None:
        self.start, self.skipped = start, skipped
        self.samples: _native.Samples | None = None
        self._taken = skipped
        self._saved: dict[str, Any] | None = None

    def end(self) -> None:
        """Lets go of the pass's threads and shards."""
        self._taken, self.samples = self.taken, None

    @property
    def taken(self) -> int:
        return self.samples.taken() if self.samples else self._taken

    def save(
        self, job: Callable[[], _native.Job], upcoming: _native.Start, worker: tuple[int, int]
    ) -> dict[str, Any]:
        saved = self._saved
        if saved is None:
            # After one sample, since the very start of an epoch has no fingerprint.
            checkpoint = json.loads(job().checkpoint(self.start or upcoming, 1))
            saved = {TAG: 1, "after_one": checkpoint, "shape": _shape(job(), worker)}
            self._saved = saved if self.start else None
        return saved | {"taken": self.taken}


class LoadedCursor:
    """A saved cursor that the next pass of the process that loaded it goes on from."""

    def __init__(self, saved: Mapping[str, Any], job: _native.Job, worker: tuple[int, int]) -> None:
        if saved[TAG] != 1:
            raise ValueError(f"this cursor is of version {saved[TAG]}, so it needs a later release")
        if saved["shape"] != _shape(job, worker):
            raise ValueError(
                f"the cursor was saved with {saved['shape']}, and can't go on with "
                f"{_shape(job, worker)}: only StreamingDataLoader's state moves between those"
            )
        checkpoint, record = dict(saved["after_one"]), _native.RankRecord()
        job.resume_point(json.dumps(checkpoint))
        checkpoint["sample_in_epoch"] -= 1
        record.load(job, json.dumps(checkpoint))
        self.saved, self.process = saved, os.getpid()
        #: The rank's record at the pass's start, and the samples taken since.
        self.snapshot, self.taken = record.snapshot(), int(saved["taken"])


def _shape(job: _native.Job, worker: tuple[int, int]) -> str:
    nodes, ranks_per_node, batch_size = job.shape()
    ranks = f"{nodes} x {ranks_per_node} ranks"
    return f"{ranks}, batches of {batch_size} and worker {worker[0]} of {worker[1]}"

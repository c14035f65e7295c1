"""One worker's place in one pass, which is what torchdata's `StatefulDataLoader` saves."""

import json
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


def load(saved: Mapping[str, Any], job: _native.Job, worker: tuple[int, int]) -> tuple[str, int]:
    """The checkpoint at which a saved cursor's pass starts, and the samples taken since."""
    if saved[TAG] != 1:
        raise ValueError(f"this cursor is of version {saved[TAG]}, so it needs a later release")
    if saved["shape"] != _shape(job, worker):
        raise ValueError(
            f"the cursor was saved with {saved['shape']}, and can't go on with "
            f"{_shape(job, worker)}: only StreamingDataLoader's state moves between those"
        )
    checkpoint = dict(saved["after_one"])
    job.resume_point(json.dumps(checkpoint))
    checkpoint["sample_in_epoch"] -= 1
    return json.dumps(checkpoint), int(saved["taken"])


def _shape(job: _native.Job, worker: tuple[int, int]) -> str:
    nodes, ranks_per_node, batch_size = job.shape()
    ranks = f"{nodes} x {ranks_per_node} ranks"
    return f"{ranks}, batches of {batch_size} and worker {worker[0]} of {worker[1]}"

"""One worker's place in one pass, which is what torchdata's `StatefulDataLoader` saves."""

import json
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

from mds_streaming import _native

#: Tells a cursor from a position of the whole job.
TAG = "mds_cursor"

CURSOR_KEYS = [TAG, "after_one", "ended", "shape", "taken"]


class Cursor:
    """`start` stays `None` until the pass has taken its epoch."""

    def __init__(self, start: _native.Start | None, skipped: int, worker: tuple[int, int]) -> None:
        self.start = start
        self.skipped = skipped
        #: The worker's number, and how many there are.
        self.worker = worker
        self.process = os.getpid()
        #: The pass's job, once it has begun.
        self.job: _native.Job | None = None
        #: Rust counts the samples that it makes by itself, and `delivered` counts the others.
        self.native_count: _native.Count | None = None
        self.delivered = skipped
        #: The last of those others.
        self.latest: Any = None
        self.has_ended = False
        self._saved: dict[str, Any] | None = None

    @property
    def taken(self) -> int:
        return self.native_count.get() if self.native_count else self.delivered

    def save(self, job: Callable[[], _native.Job], upcoming: _native.Start) -> dict[str, Any]:
        saved = self._saved
        if saved is None:
            own = self.job or job()
            saved = json.loads(own.cursor(self.start or upcoming, self.worker))
            # A mixture's weights may be set before the next time.
            is_settled = self.start and not own.has_mixture()
            self._saved = saved if is_settled else None
        return saved | {"taken": self.taken} | ({"ended": True} if self.has_ended else {})


def without_unfinished_batch(saved: dict[str, Any], dataset: object) -> dict[str, Any]:
    """A saved cursor, less the samples that a DataLoader has taken for a batch that it is still
    making. There are some if the state is taken by another thread, or in a signal's handler."""
    # Neither torch nor torchdata has a hook for a batch's end, so their fetcher's frame must tell.
    stacks = map(traceback.walk_stack, sys._current_frames().values())
    for frame, _ in chain.from_iterable(stacks):
        if frame.f_globals.get("__name__") != "torch.utils.data._utils.fetch":
            continue
        fetch = frame.f_locals
        if getattr(fetch.get("self"), "dataset", None) is dataset and "data" in fetch:
            size = len(fetch["possibly_batched_index"]) if fetch["self"].auto_collation else 1
            is_collating = size == 1 or len(fetch["data"]) > 0
            unfinished = saved["taken"] % size or (size if is_collating else 0)
            return {**saved, "taken": max(0, saved["taken"] - unfinished), "ended": False}
    return saved


@dataclass
class LoadedCursor:
    """A saved cursor that the next pass of the process that loaded it goes on from."""

    saved: Mapping[str, Any]
    #: The rank's record at the pass's start.
    snapshot: str
    process: int

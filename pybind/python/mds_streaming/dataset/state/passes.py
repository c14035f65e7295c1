"""Opening a data set's passes. Rust's driver tells where each starts, and this adds cursors."""

import json
import os
from collections.abc import Callable, Mapping
from multiprocessing.context import get_spawning_popen
from typing import Any, ClassVar

from mds_streaming._native import Job, RankRecord, Start, choose_on_mismatch
from mds_streaming.dataset.rank import Rank, worker_place
from mds_streaming.dataset.state.all_ranks import as_json
from mds_streaming.dataset.state.cursor import CURSOR_KEYS, Cursor, LoadedCursor
from mds_streaming.dataset.state.one_pass import Pass


class Passes:
    """Opens a data set's passes, and saves and loads its states."""

    #: Where neither the program nor the environment chooses. `mds run` changes it.
    default_on_mismatch = "raise"
    #: Called whenever a data set is opened. `mds run` adds to it.
    opening_hooks: ClassVar[list[Callable[[], None]]] = []

    def __init__(self, rank: Rank, on_mismatch: str | None) -> None:
        self._rank = rank
        self._on_mismatch = on_mismatch
        self._cursor: Cursor | None = None
        self._loaded: LoadedCursor | None = None
        #: The samples that a loader's worker has had of the next pass already.
        self._to_skip = 0
        #: The arguments of the latest `batches`.
        self.batching: Mapping[str, Any] = {}
        for hook in self.opening_hooks:
            hook()

    def open_pass(self, job: Callable[[], Job]) -> Cursor:
        """Announces a pass of plain iteration."""
        # These take their epoch at once, and others at their first sample.
        if worker_place() or self._loaded:
            self.check_next(job()).check_plain()
        if self._loaded and self._loaded.process != os.getpid():
            self._refuse_cursor("A DataLoader's worker")
        loaded, self._loaded = self._loaded, None
        self._rank.shared().leave_batches()
        self.batching = {}
        worker = worker_place() or (0, 1)
        start = self._rank.join_pass(job, loaded.snapshot if loaded else None)
        skipped, self._to_skip = self._to_skip, 0
        if loaded and start:
            skipped = job().taken_in(as_json(loaded.saved, CURSOR_KEYS), start, worker)
        self._cursor = Cursor(start, skipped, worker)
        return self._cursor

    def open_pass_of_threads(self, job: Job) -> Start:
        self.check_next(job).check_plain()
        self._refuse_cursor("A DataLoader's worker")
        self._cursor = None
        self._rank.own().leave_batches()
        return self._rank.own().begin(job)

    def resume_worker(self, job: Callable[[], Job], epochs_ahead: int, taken: int) -> None:
        """Makes this worker's next pass go on where it had been."""
        for _ in range(epochs_ahead):
            self._rank.join_pass(job)
        self._cursor = None
        self._to_skip = taken

    @property
    def latest_cursor(self) -> Cursor | None:
        return self._cursor

    def start_of(self, cursor: Cursor, job: Job) -> Start:
        """Takes the epoch of a pass that was announced, unless it has one."""
        if cursor.start is None:
            self.check_next(job).check_plain()
            cursor.start = self._rank.own().begin(job)
        cursor.job = job
        return cursor.start

    def join_batches(self, job: Job, given: Mapping[str, Any]) -> Start | None:
        """Announces a pass of batches. In a worker, this gives the start that all workers have."""
        self.check_next(job)
        self._refuse_cursor("`batches`")
        self._cursor, self.batching = None, given
        return self._rank.join_pass(lambda: job)

    def skip_steps(self, job: Job, steps: int) -> None:
        self._rank.own().skip_steps(job, steps)
        self._cursor = None
        if self._loaded:
            self.load_cursor(job, self._loaded.saved)

    def set_epoch(self, job: Job, epoch: int) -> str | None:
        """Gives a notice."""
        return self._rank.own().set_epoch(job, epoch)

    def check_next(self, job: Job) -> Start:
        """Raises if the next pass may not be read. It then stays the next, and so raises again."""
        record = RankRecord(self._loaded.snapshot) if self._loaded else self._rank.shared()
        start = record.next()
        job.check_start(start)
        return start

    def checkpoint(
        self, job: Callable[[], Job], samples: int, from_beginning: bool, asking: Pass | None
    ) -> dict[str, Any]:
        """The position after `samples` of all ranks, in the pass that is asking or the latest."""
        record = self._rank.shared()
        if asking is None or (asking.handed_out and asking.handed_out.is_outdated()):
            text = record.checkpoint_of_batches() or record.checkpoint(
                job(), 0 if asking else samples, from_beginning and not asking
            )
        elif asking.handed_out:
            text = asking.handed_out.checkpoint()
        elif from_beginning:
            text = asking.job.checkpoint_by_count(asking.start, samples)
        else:
            text = asking.job.checkpoint(asking.start, samples)
        state: dict[str, Any] = json.loads(text)
        return state

    def cursor(self, job: Callable[[], Job], is_lazy: bool) -> dict[str, Any]:
        """This process's place in its latest pass. A lazy `__iter__` may not have opened it yet."""
        if self._loaded:
            return dict(self._loaded.saved)
        if text := self._rank.shared().checkpoint_of_batches():
            return dict(json.loads(text))
        place = worker_place()
        cursor = self._cursor if self._cursor and self._cursor.process == os.getpid() else None
        cursor = cursor or (Cursor(None, 0, place or (0, 1)) if is_lazy else None)
        if cursor is None or not (place or cursor.start in (None, self._rank.own().base())):
            raise TypeError(
                "`state_dict` needs `num_samples` and `from_beginning`, unless this process is "
                "iterating the data set. Or call the `state_dict` of a StreamingDataLoader"
            )
        return cursor.save(job, self._rank.shared().next())

    def load_checkpoint(self, job: Job, state: Mapping[str, Any]) -> str | None:
        """Makes the rank's next pass go on from a position of the whole job. Gives a notice."""
        notice = self._rank.own().load(job, as_json(state), self.policy())
        self._cursor = self._loaded = None
        return notice

    def load_cursor(self, job: Job, state: Mapping[str, Any]) -> str | None:
        """Makes this process's next pass go on from `cursor`'s result. Gives a notice."""
        worker = worker_place() or (0, 1)
        cursor = as_json(state, CURSOR_KEYS)
        snapshot, notice = self._rank.shared().with_cursor(job, cursor, worker, self.policy())
        self._loaded = LoadedCursor(state, snapshot, os.getpid())
        self._rank.shared().leave_run()
        return notice

    def load_start_of(self, job: Job, cursor: Mapping[str, Any], workers: int) -> Start:
        """Makes the rank's next pass the one that its first worker's cursor is in."""
        record = self._rank.own()
        record.load_cursor(job, as_json(cursor, CURSOR_KEYS), (0, workers), self.policy())
        return record.next()

    def policy(self) -> str:
        """What becomes of a state that doesn't fit."""
        return choose_on_mismatch(self._on_mismatch, self.default_on_mismatch)

    def _refuse_cursor(self, user: str) -> None:
        if self._loaded:
            raise ValueError(f"{user} can't go on from a cursor: only plain iteration can")

    def __reduce__(self) -> tuple[Any, ...]:
        if get_spawning_popen() is not None:
            self._refuse_cursor("A DataLoader's worker")
        return Passes, (self._rank, self._on_mismatch)

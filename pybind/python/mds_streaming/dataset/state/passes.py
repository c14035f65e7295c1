"""A data set's passes, and the states that they start from."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from multiprocessing.context import get_spawning_popen
from typing import Any

from mds_streaming._native import Job, RankRecord, Start, choose_on_mismatch
from mds_streaming.dataset.rank import Rank, worker_place
from mds_streaming.dataset.state.all_ranks import CHECKPOINT_KEYS, as_json
from mds_streaming.dataset.state.cursor import CURSOR_KEYS, Cursor, LoadedCursor
from mds_streaming.dataset.state.one_pass import Pass


class Passes:
    """Opens a data set's passes, and saves and loads its states."""

    #: Where neither the program nor the environment chooses. `mds run` changes it.
    default_on_mismatch = "raise"

    def __init__(self, rank: Rank, on_mismatch: str | None) -> None:
        self._rank = rank
        self._on_mismatch = on_mismatch
        self._cursor: Cursor | None = None
        self._loaded: LoadedCursor | None = None
        #: The samples that a loader's worker has had of the next pass already.
        self._to_skip = 0
        #: The latest pass, if only its own mark can tell how far it has come.
        self.marked: Pass | None = None
        #: The latest with `steps`. A look at the data in between doesn't end its run.
        self.run: Pass | None = None
        #: The arguments of the latest `batches`.
        self.batching: Mapping[str, Any] = {}

    def open_pass(self, job: Callable[[], Job]) -> Cursor:
        """Announces a pass of plain iteration."""
        # These take their epoch at once, and others at their first sample.
        if worker_place() or self._loaded:
            self.check_next(job()).check_plain()
        if self._loaded and self._loaded.process != os.getpid():
            self._refuse_cursor("A DataLoader's worker")
        loaded, self._loaded = self._loaded, None
        self.marked = None
        self.batching = {}
        start = self._rank.join_pass(loaded.snapshot if loaded else None)
        skipped, self._to_skip = int(loaded.saved["taken"]) if loaded else self._to_skip, 0
        self._cursor = Cursor(start, skipped, worker_place() or (0, 1))
        return self._cursor

    def open_pass_of_threads(self, job: Job) -> Start:
        self.check_next(job).check_plain()
        self._refuse_cursor("A DataLoader's worker")
        self._cursor = self.marked = None
        return self._rank.own().begin()

    def resume_worker(self, epochs_ahead: int, taken: int) -> None:
        """Makes this worker's next pass go on where it had been."""
        for _ in range(epochs_ahead):
            self._rank.join_pass(None)
        self._cursor = None
        self._to_skip = taken

    @property
    def latest_cursor(self) -> Cursor | None:
        return self._cursor

    def start_of(self, cursor: Cursor, job: Job) -> Start:
        """Takes the epoch of a pass that was announced, unless it has one."""
        if cursor.start is None:
            self.check_next(job).check_plain()
            cursor.start = self._rank.own().begin()
        cursor.job = job
        return cursor.start

    @contextmanager
    def trial_pass(self, job: Job) -> Iterator[Start]:
        """Opens a pass now. A rank whose options are then refused keeps its epoch and its state."""
        self.check_next(job)
        self._refuse_cursor("`batches`")
        if worker_place():
            yield self._rank.join_pass(None) or self._rank.own().begin()
        else:
            yield self._rank.own().next()
            self._rank.own().begin()
        self._cursor = self.marked = None

    def continue_run(self, job: Job, steps: int) -> list[str]:
        """Makes a pass with `steps` go on where the latest such pass stopped. Gives notices."""
        state = self._state_of_run()
        if state:
            self.load_checkpoint(job, state)
        self._rank.shared().check_for_steps()
        if state and state["step"] >= steps:
            return [f"the run has had all its {steps} steps. `set_epoch` begins another"]
        return []

    def skip_steps(self, job: Job, steps: int) -> None:
        if self._loaded:
            raise ValueError("steps can't be skipped from one process's cursor, only from a state")
        if state := self._state_of_run():
            self.load_checkpoint(job, state)
        self._rank.own().skip_steps(job, steps)
        self._cursor = self.marked = None

    def refuse_change_of_run(self, name: str) -> None:
        if self._state_of_run():
            raise ValueError(
                f"`{name}` can't be changed in a run with `steps`, whose batches are gathered "
                "ahead through the epochs. `set_epoch` begins another run"
            )

    def _state_of_run(self) -> dict[str, Any] | None:
        return json.loads(self.run.mark.checkpoint()) if self.run and self.run.mark else None

    def note(self, opened: Pass, given: Mapping[str, Any], has_steps: bool) -> None:
        """Keeps a pass of batches that has just been opened, if it has marks."""
        self.batching = given
        self.marked = opened if opened.mark else None
        self.run = opened if has_steps else self.run

    def set_epoch(self, job: Job, epoch: int) -> str | None:
        """Gives a notice."""
        self.marked = self.run = None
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
        asking = asking or self.marked
        if asking is None:
            text = self._rank.shared().checkpoint(job(), samples, from_beginning)
        elif asking.mark:
            text = asking.mark.checkpoint()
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
        if self.marked:
            return self.checkpoint(job, 0, False, self.marked)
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
        notice = self._rank.own().load(job, as_json(state, CHECKPOINT_KEYS), self.policy())
        self._cursor = self._loaded = self.marked = self.run = None
        return notice

    def load_cursor(self, job: Job, state: Mapping[str, Any]) -> str | None:
        """Makes this process's next pass go on from `cursor`'s result. Gives a notice."""
        worker = worker_place() or (0, 1)
        cursor = as_json(state, CURSOR_KEYS)
        snapshot, notice = self._rank.shared().with_cursor(job, cursor, worker, self.policy())
        self._loaded = LoadedCursor(state, snapshot, os.getpid())
        self.marked = self.run = None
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

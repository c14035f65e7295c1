"""What a rank shares with its DataLoader workers, and with nobody else.

A forked or spawned process can't tell by itself whether it is a worker or a new rank. So it gets
both the shared record and a snapshot of it, and chooses on first use.
"""

import os
import sys
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd
from typing import Any

from mds_streaming import _native
from mds_streaming._cursor import Cursor, LoadedCursor


def worker_place() -> tuple[int, int] | None:
    """This DataLoader worker's number, and how many there are. `None` in any other process."""
    data = sys.modules.get("torch.utils.data")
    info = data.get_worker_info() if hasattr(data, "get_worker_info") and data else None
    return None if info is None else (info.id, info.num_workers)


def process_group() -> tuple[int, int] | None:
    """The rank and size of a live process group. None is ever started for this."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and getattr(distributed, "is_initialized", bool)():
        return distributed.get_rank(), distributed.get_world_size()
    return None


class Rank:
    """One data set's epoch, loaded checkpoint and place in the cluster."""

    def __init__(self, arguments: dict[str, int | None], snapshot: str | None = None) -> None:
        self._arguments = arguments
        self._record = _native.RankRecord(snapshot)
        self._owner = os.getpid()
        # What a child process starts from.
        self._snapshot = snapshot
        self._group: tuple[int, int] | None = None
        self._children_by_thread: dict[int, int] = {}
        self._birth = (0, 0)
        self._passes = 0
        self._cursor: Cursor | None = None
        self._loaded: LoadedCursor | None = None
        _ALL.add(self)

    def world(self) -> tuple[tuple[int, int, int], list[str]]:
        """The rank, the world's size and the ranks per node, as of now; and any notices."""
        # A spawned worker has no process group, so it goes by what its parent saw.
        group = process_group() or (self._group if worker_place() else None)
        return _native.detect_world(self._arguments, group)

    @property
    def inherited(self) -> _native.RankRecord:
        """The record as it is, in a process that can't tell yet whether it is a worker."""
        return self._record

    def shared(self) -> _native.RankRecord:
        """The record to read: in a worker, its parent's."""
        return self._record if worker_place() else self.own()

    def own(self) -> _native.RankRecord:
        """The record to change. A process that inherited it goes on with a copy."""
        if self._owner != os.getpid():
            self._record, self._owner = _native.RankRecord(self._snapshot), os.getpid()
        return self._record

    def open_pass(self) -> Cursor:
        """Announces a pass over the data.

        The epoch advances at the first sample, as it does upstream. Workers don't wait for that:
        whether one that is stopped early gets so far is chance, and ranks must agree.
        """
        if self._loaded and self._loaded.process != os.getpid():
            self._refuse_cursor("A DataLoader's worker")
        loaded, self._loaded = self._loaded, None
        resumed, skipped = (loaded.snapshot, loaded.taken) if loaded else (None, 0)
        start: _native.Start | None
        if (place := worker_place()) and self._owner != os.getpid():
            # A DataLoader starts its workers in order and from one thread, so this is the same
            # for all of them, and for no others. Their seed wouldn't do, since it can repeat.
            thread, child_number = self._birth
            crew = hash((thread, child_number - place[0])) % (1 << 64)
            start = self._record.join(crew, self._passes, resumed)
            self._passes += 1
        else:
            start = self.own().join(uuid.uuid4().int >> 64, 0, resumed) if resumed else None
        self._cursor = Cursor(start, skipped)
        return self._cursor

    def save_cursor(self, job: Callable[[], _native.Job], is_lazy: bool) -> dict[str, Any]:
        """This process's place in its latest pass. A lazy `__iter__` may not have opened it yet."""
        if self._loaded:
            return dict(self._loaded.saved)
        cursor, place = self._cursor or (Cursor(None) if is_lazy else None), worker_place()
        if cursor is None or not (place or cursor.start in (None, self.own().base())):
            raise TypeError(
                "`state_dict` needs `num_samples` and `from_beginning`, unless this process is "
                "iterating the data set. Or call the `state_dict` of a StreamingDataLoader"
            )
        return cursor.save(job, self.shared().next(), place or (0, 1))

    def load_cursor(self, saved: Mapping[str, Any], job: _native.Job, on_mismatch: str) -> None:
        """Makes this process's next pass go on from `save_cursor`'s result."""
        copy = _native.RankRecord(self.shared().snapshot())
        self._loaded = LoadedCursor(saved, job, worker_place() or (0, 1), copy, on_mismatch)

    def load(self, job: _native.Job, checkpoint: str, on_mismatch: str) -> str | None:
        notice = self.own().load(job, checkpoint, on_mismatch)
        self._cursor = self._loaded = None
        return notice

    def check_next(self, job: _native.Job) -> None:
        """Raises if the next pass may not be read. It then stays the next, and so raises again."""
        record = _native.RankRecord(self._loaded.snapshot) if self._loaded else self.shared()
        job.check_start(record.next())

    @property
    def has_loaded_cursor(self) -> bool:
        return self._loaded is not None

    @contextmanager
    def trial_pass(self) -> Iterator[_native.Start]:
        """Opens a pass now. A rank whose options are then refused keeps its epoch and its state."""
        self._refuse_cursor("`batches`")
        if worker_place():
            yield self.open_pass().start or self.own().begin()
        else:
            yield self.own().next()
            self.own().begin()
        self._cursor = None

    def _refuse_cursor(self, user: str) -> None:
        if self._loaded:
            raise ValueError(f"{user} can't go on from a cursor: only plain iteration can")

    def _before_child(self) -> None:
        self._snapshot = self.shared().snapshot()
        self._group = process_group() or self._group
        thread = threading.get_ident()
        self._children_by_thread[thread] = self._children_by_thread.get(thread, 0) + 1

    def _latest_birth(self) -> tuple[int, int]:
        return threading.get_ident(), self._children_by_thread.get(threading.get_ident(), 0)

    def __reduce__(self) -> tuple[Any, ...]:
        if get_spawning_popen() is None:
            return Rank, (self._arguments, self.shared().snapshot())
        self._refuse_cursor("A DataLoader's worker")
        self._before_child()
        descriptor = DupFd(self._record.fileno())
        inherited = (self._snapshot, self._group, self._latest_birth(), descriptor)
        return _in_spawned_child, (self._arguments, *inherited)


def _in_spawned_child(
    arguments: dict[str, int | None],
    snapshot: str,
    group: tuple[int, int] | None,
    birth: tuple[int, int],
    descriptor: Any,
) -> Rank:
    rank = Rank(arguments, snapshot)
    rank._record = _native.RankRecord.adopt(descriptor.detach())
    rank._owner, rank._group, rank._birth = 0, group, birth
    return rank


def _before_fork() -> None:
    for rank in list(_ALL):
        rank._before_child()


def _in_forked_child() -> None:
    for rank in list(_ALL):
        rank._birth, rank._passes, rank._cursor = rank._latest_birth(), 0, None


_ALL: weakref.WeakSet[Rank] = weakref.WeakSet()
os.register_at_fork(before=_before_fork, after_in_child=_in_forked_child)

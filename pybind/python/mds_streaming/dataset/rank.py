"""What a rank shares with its DataLoader workers, and with nobody else.

A forked or spawned process can't tell by itself whether it is a worker or a new rank. So it gets
both the shared record and a snapshot of it, and chooses on first use.
"""

import os
import sys
import threading
import uuid
import warnings
import weakref
from collections.abc import Callable
from functools import cache
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd
from typing import Any

from mds_streaming import _native

#: The data set's arguments that say where it is in the cluster.
PLACE_ARGUMENTS = ["rank", "world_size", "ranks_per_node"]

#: A process group's rank and size, and the number of its nodes if that is known.
Group = tuple[int, int, int | None]


def worker_place() -> tuple[int, int] | None:
    """This DataLoader worker's number, and how many there are. `None` in any other process."""
    data = sys.modules.get("torch.utils.data")
    info = data.get_worker_info() if hasattr(data, "get_worker_info") and data else None
    return None if info is None else (info.id, info.num_workers)


def tell(notices: list[str]) -> None:
    """Warns once for a rank, however many workers it has."""
    for notice in notices if (worker_place() or (0, 1))[0] == 0 else []:
        warnings.warn(_native.printable(notice), stacklevel=3)


def process_group() -> tuple[int, int] | None:
    """The rank and size of a live process group. None is ever started for this."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and getattr(distributed, "is_initialized", bool)():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def group_with_nodes() -> Group | None:
    """The same, with what Ray Train leaves out of its variables."""
    group = process_group()
    if group is None:
        return None
    ray = sys.modules.get("ray")
    # A forked worker can't use its parent's connection to Ray.
    is_on_ray = getattr(ray, "is_initialized", bool)() and not worker_place()
    return *group, _nodes_on_ray(ray, group[1]) if is_on_ray else None


@cache
def _nodes_on_ray(ray: Any, ranks: int) -> int | None:
    """The nodes of this actor's placement group, if that has a bundle for each rank."""
    placement = ray.util.get_current_placement_group()
    nodes = ray.util.placement_group_table(placement)["bundles_to_node_id"] if placement else {}
    # The trainer's own bundle may come first.
    of_ranks = [nodes[bundle] for bundle in sorted(nodes)][-ranks:]
    return len(set(of_ranks)) if len(of_ranks) == ranks else None


class Rank:
    """One data set's place in the cluster, and the record of its epoch and loaded checkpoint."""

    def __init__(self, arguments: dict[str, int | None], snapshot: str | None = None) -> None:
        self._arguments = arguments
        self._record = _native.RankRecord(snapshot)
        self._owner = os.getpid()
        # What a child process starts from.
        self._snapshot = snapshot
        self._group: Group | None = None
        self._children_by_thread: dict[int, int] = {}
        self._birth = (0, 0)
        self._passes = 0
        _ALL.add(self)

    def world(self) -> tuple[tuple[int, int, int], list[str]]:
        """The rank, the world's size and the ranks per node, as of now; and any notices."""
        # A spawned worker has no process group, so it goes by what its parent saw.
        group = (self._group if worker_place() else None) or group_with_nodes()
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

    def consumed_by_all(self, job: _native.Job, own: int) -> int:
        """What all ranks have consumed of the latest pass, once this one has had `own` samples."""
        return job.consumed_by_all(self.shared().base(), own)

    def join_pass(
        self, job: Callable[[], _native.Job], resumed: str | None = None
    ) -> _native.Start | None:
        """Where a pass starts, if that is settled before its first sample. `resumed` is a snapshot.

        The epoch advances at the first sample, as it does upstream. Workers don't wait for that:
        whether one that is stopped early gets so far is chance, and ranks must agree.
        """
        place = worker_place()
        if place is None or self._owner == os.getpid():
            return self.own().join(job(), uuid.uuid4().int >> 64, 0, resumed) if resumed else None
        # A DataLoader starts its workers in order and from one thread, so this is the same for all
        # of them, and for no others. Their seed wouldn't do, since it can repeat.
        thread, child_number = self._birth
        crew = hash((thread, child_number - place[0])) % (1 << 64)
        start = self._record.join(job(), crew, self._passes, resumed)
        self._passes += 1
        return start

    def _before_child(self) -> None:
        self._snapshot = self.shared().snapshot()
        self._group = (None if worker_place() else group_with_nodes()) or self._group
        thread = threading.get_ident()
        self._children_by_thread[thread] = self._children_by_thread.get(thread, 0) + 1

    def _latest_birth(self) -> tuple[int, int]:
        return threading.get_ident(), self._children_by_thread.get(threading.get_ident(), 0)

    def __reduce__(self) -> tuple[Any, ...]:
        if get_spawning_popen() is None:
            return Rank, (self._arguments, self.shared().snapshot())
        self._before_child()
        descriptor = DupFd(self._record.fileno())
        inherited = (self._snapshot, self._group, self._latest_birth(), descriptor)
        return _in_spawned_child, (self._arguments, *inherited)


def _in_spawned_child(
    arguments: dict[str, int | None],
    snapshot: str,
    group: Group | None,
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
        rank._birth = rank._latest_birth()
        rank._passes = 0


_ALL: weakref.WeakSet[Rank] = weakref.WeakSet()
os.register_at_fork(before=_before_fork, after_in_child=_in_forked_child)

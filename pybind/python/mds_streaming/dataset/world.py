"""A cluster's shape, and one worker's place in it."""

from contextvars import ContextVar
from typing import Any

from mds_streaming import _native
from mds_streaming.dataset.rank import group_with_nodes, worker_place

#: The worker whose ids are being worked out. A thread can't tell that by itself.
CURRENT_WORKER: ContextVar[tuple[int, int]] = ContextVar("mds_worker")


class World:
    """Workers are numbered through ranks, and ranks through nodes."""

    def __init__(
        self, num_nodes: int, ranks_per_node: int, workers_per_rank: int, worker: int
    ) -> None:
        self.num_nodes, self.ranks_per_node = num_nodes, ranks_per_node
        self.workers_per_rank, self.worker = workers_per_rank, worker
        self.num_ranks = num_nodes * ranks_per_node
        self.workers_per_node = ranks_per_node * workers_per_rank
        self.num_workers = num_nodes * self.workers_per_node
        self.rank, self.worker_of_rank = divmod(worker, workers_per_rank)
        self.node, self.rank_of_node = divmod(self.rank, ranks_per_node)
        self.worker_of_node = worker % self.workers_per_node
        self.is_multinode = num_nodes > 1
        self.is_leader, self.is_local_leader = worker == 0, self.worker_of_node == 0

    @classmethod
    def _of(cls, place: tuple[int, int, int], worker: tuple[int, int] | None) -> "World":
        (rank, ranks, ranks_per_node), (number, workers) = place, worker or (0, 1)
        return cls(ranks // ranks_per_node, ranks_per_node, workers, rank * workers + number)

    def _place(self) -> tuple[int, int, int]:
        return self.rank, self.num_ranks, self.ranks_per_node

    @classmethod
    def detect(cls) -> "World":
        """This process's world, found as a data set finds it."""
        nothing = dict.fromkeys(["rank", "world_size", "ranks_per_node"])
        return cls._of(_native.detect_world(nothing, group_with_nodes())[0], worker_place())

    def detect_workers(self) -> "World":
        """The same rank, as the DataLoader worker that calls this."""
        return self._of(self._place(), worker_place())

    def replicate(self, replication: int) -> "World":
        """The world in which each `replication` consecutive ranks count as one."""
        place = _native.replicate_world(self._place(), replication)
        return self._of(place, (self.worker_of_rank, self.workers_per_rank))

    def copy(self) -> "World":
        return self._of(self._place(), (self.worker_of_rank, self.workers_per_rank))

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))


class WorldOf:
    """One of the views of the cluster that upstream's subclasses read from a data set."""

    def __init__(self, *, counts_replicas_once: bool, has_workers: bool) -> None:
        self._counts_replicas_once = counts_replicas_once
        self._has_workers = has_workers

    def __get__(self, dataset: Any, owner: type) -> Any:
        if dataset is None:
            return self
        worker = CURRENT_WORKER.get(worker_place()) if self._has_workers else None
        world = World._of(dataset._rank.world()[0], worker)
        return world.replicate(dataset.replication or 1) if self._counts_replicas_once else world

"""An order that a program makes itself, through upstream's hooks. Rust then reads those ids."""

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mds_streaming._native import Start
from mds_streaming._rank import worker_place
from mds_streaming.order import Ids, generate_work, has_own_batching, has_own_resampling
from mds_streaming.world import World

if TYPE_CHECKING:
    from mds_streaming.dataset import StreamingDataset

#: The worker whose ids are being worked out. A thread can't tell that by itself.
_WORKER: ContextVar[tuple[int, int]] = ContextVar("mds_worker")


def is_used_by(dataset: "StreamingDataset") -> bool:
    is_overridden = getattr(dataset._get_work, "__module__", None) != "mds_streaming.dataset"
    return is_overridden or has_own_resampling(dataset) or has_own_batching(dataset.batching_method)


def ids_of_worker(
    dataset: "StreamingDataset", start: Start, worker: tuple[int, int]
) -> NDArray[np.uint64]:
    if dataset._evaluation:
        raise ValueError(
            "`evaluation` gives every sample once, so the order can't be a program's own"
        )
    if start.sample_in_epoch is None:
        return np.empty(0, np.uint64)
    token = _WORKER.set(worker)
    try:
        slots = np.ravel(dataset._get_work(start.epoch, start.sample_in_epoch))
    finally:
        _WORKER.reset(token)
    if slots.size and (slots.dtype.kind not in "iu" or slots.min() < -1):
        raise ValueError("an order must have integers: ids, or -1 for an empty slot")
    return np.array(slots[slots != -1], np.uint64)


def default_work(dataset: "StreamingDataset", epoch: int, sample_in_epoch: int) -> Ids:
    world: World = dataset._parallel_worker_world
    slots = generate_work(dataset.batching_method, dataset, world, epoch, sample_in_epoch)
    own: Ids = slots[world.node, world.rank_of_node, world.worker_of_rank].flatten()
    return own


class WorldOf:
    """One of the views of the cluster that upstream's subclasses read from a data set."""

    def __init__(self, *, counts_replicas_once: bool, has_workers: bool) -> None:
        self._counts_replicas_once = counts_replicas_once
        self._has_workers = has_workers

    def __get__(self, dataset: Any, owner: type) -> Any:
        if dataset is None:
            return self
        worker = _WORKER.get(worker_place()) if self._has_workers else None
        world = World._of(dataset._rank.world()[0], worker)
        return world.replicate(dataset.replication or 1) if self._counts_replicas_once else world

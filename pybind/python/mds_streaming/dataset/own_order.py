"""An order that a program makes itself, through upstream's hooks. Rust then reads those ids."""

import numpy as np
from numpy.typing import NDArray

from mds_streaming._native import Start
from mds_streaming.dataset.core import DatasetCore
from mds_streaming.dataset.order import generate_work
from mds_streaming.dataset.order_settings import Ids
from mds_streaming.dataset.world import CURRENT_WORKER, World


def ids_of_worker(
    dataset: DatasetCore, start: Start, worker: tuple[int, int]
) -> NDArray[np.uint64]:
    if dataset._evaluation:
        raise ValueError(
            "`evaluation` gives every sample once, so the order can't be a program's own"
        )
    if start.sample_in_epoch is None:
        return np.empty(0, np.uint64)
    token = CURRENT_WORKER.set(worker)
    try:
        slots = np.ravel(dataset._get_work(start.epoch, start.sample_in_epoch))
    finally:
        CURRENT_WORKER.reset(token)
    if slots.size and (slots.dtype.kind not in "iu" or slots.min() < -1):
        raise ValueError("an order must have integers: ids, or -1 for an empty slot")
    return np.array(slots[slots != -1], np.uint64)


def default_work(dataset: DatasetCore, epoch: int, sample_in_epoch: int) -> Ids:
    world: World = dataset._parallel_worker_world
    slots = generate_work(dataset.batching_method, dataset, world, epoch, sample_in_epoch)
    own: Ids = slots[world.node, world.rank_of_node, world.worker_of_rank].flatten()
    return own

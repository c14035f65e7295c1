"""The order as whole arrays, for tools that look at it. Iteration never builds these."""

import json
import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mds_streaming import _native
from mds_streaming._attributes import order_of
from mds_streaming.world import World

if TYPE_CHECKING:
    from mds_streaming.dataset import StreamingDataset

Ids = NDArray[np.int64]

_PLAIN = {
    "batch_size": 1,
    "batching_method": "random",
    "evaluation": False,
    "num_canonical_nodes": None,
    "partition_algo": "relaxed",
    "replication": None,
    "sampling_granularity": 1,
    "sampling_method": "balanced",
    "shuffle": False,
    "shuffle_algo": "py1e",
    "shuffle_block_size": None,
    "shuffle_seed": 0,
}


def get_partitions(
    algo: str,
    num_samples: int,
    num_canonical_nodes: int,
    num_physical_nodes: int,
    ranks_per_node: int,
    workers_per_rank: int,
    batch_size: int,
    drop_first: int = 0,
    initial_physical_nodes: int | None = None,
) -> Ids:
    """Positions in an epoch, by node, rank, worker, batch and slot. -1 is an empty slot."""
    own = {"partition_algo": algo, "num_canonical_nodes": num_canonical_nodes}
    settings = _PLAIN | own | {"batch_size": batch_size}
    whole, rest = divmod(num_samples, 1 << 30)
    sizes = [1 << 30] * whole + [rest]
    world = World(num_physical_nodes, ranks_per_node, workers_per_rank, 0)
    start = (0, drop_first, initial_physical_nodes)
    return _deal(lambda *args: _native.Job.of_shards(sizes, *args), settings, world, *start)


def generate_work(
    batching_method: str,
    dataset: "StreamingDataset",
    world: World,
    epoch: int,
    sample_in_epoch: int,
) -> Ids:
    """Sample ids, by node, rank, worker, batch and slot. -1 is an empty slot."""
    # As upstream has it, `world` is the one in which replicas count once.
    own = {"batching_method": batching_method, "replication": None}
    settings = order_of(dataset) | own
    start = (epoch, sample_in_epoch, dataset.initial_physical_nodes)
    upcoming = dataset._rank.shared().next().rewound()

    def make_job(*args: Any) -> _native.Job:
        return _native.Job(dataset._native, *args).as_of(upcoming)

    return _deal(make_job, settings, world, *start)


def _deal(
    make_job: Callable[..., _native.Job],
    settings: dict[str, Any],
    world: World,
    epoch: int,
    sample_in_epoch: int,
    initial_nodes: int | None,
) -> Ids:
    checked, rows = _native.OrderSettings(settings), []
    for rank in range(world.num_ranks):
        job = make_job(checked, (rank, world.num_ranks, world.ranks_per_node))
        slots, notices = job.slots(_start(job, settings, epoch, sample_in_epoch, initial_nodes))
        rows.append(slots)
    for notice in notices:
        warnings.warn(notice, stacklevel=3)
    turn = (world.workers_per_rank, settings["batch_size"] or 1)
    turns, missing = divmod(-len(rows[0]), turn[0] * turn[1])
    ids = np.pad(rows, [(0, 0), (0, missing)], constant_values=-1)
    return ids.reshape(world.num_nodes, world.ranks_per_node, -turns, *turn).swapaxes(2, 3)


def _start(
    job: _native.Job, settings: dict[str, Any], epoch: int, sample: int, nodes: int | None
) -> _native.Start:
    state = {"epoch": epoch, "sample_in_epoch": sample, "initial_physical_nodes": nodes}
    state |= {name: settings[name] for name in ["num_canonical_nodes", "shuffle_seed"]}
    return job.resume_point(json.dumps(state, default=int))


def get_shuffle(
    algo: str,
    shard_sizes: Iterable[int],
    num_canonical_nodes: int,
    seed: int,
    epoch: int,
    block_size: int = 1 << 18,
) -> Ids:
    """The sample at each position of an epoch."""
    shuffle = {"shuffle": True, "shuffle_algo": algo, "shuffle_block_size": block_size}
    settings = _PLAIN | shuffle | {"shuffle_seed": seed, "num_canonical_nodes": num_canonical_nodes}
    job = _native.Job.of_shards(list(shard_sizes), _native.OrderSettings(settings), (0, 1, 1))
    return job.sequence(_start(job, settings, epoch, 0, None))


def get_sampling(
    samples_per_shard: Iterable[int],
    choose: int,
    granularity: int,
    seed: int,
    epoch: int,
    use_epoch: bool,
) -> Ids:
    """How many of `choose` samples come from each shard."""
    given = {"choose": choose, "granularity": granularity, "seed": seed, "epoch": epoch}
    for name, number in given.items():
        if number < 0:
            raise ValueError(f"`{name}` must be a non-negative integer, but is {number}")
    seed = int(seed) + int(epoch) * bool(use_epoch)
    counts = _native.samples_per_shard(list(samples_per_shard), choose, granularity, seed)
    return np.array(counts, np.int64)

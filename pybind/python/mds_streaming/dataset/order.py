"""The order as whole arrays, for tools that look at it. Iteration never builds these."""

import json
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from mds_streaming import _native
from mds_streaming.dataset.core import DatasetCore
from mds_streaming.dataset.hooks import overrides
from mds_streaming.dataset.order_settings import BUILT_IN_BATCHING as BUILT_IN_BATCHING
from mds_streaming.dataset.order_settings import (
    Ids,
    batching_methods,
    order_of,
)
from mds_streaming.dataset.world import World

_PLAIN = {
    "batch_size": 1,
    "batching_method": "random",
    "evaluation": "off",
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
    dataset: DatasetCore,
    world: World,
    epoch: int,
    sample_in_epoch: int,
) -> Ids:
    """Sample ids, by node, rank, worker, batch and slot. -1 is an empty slot."""
    return batching_methods[batching_method](dataset, world, epoch, sample_in_epoch)


def _generate(
    method: str, dataset: DatasetCore, world: World, epoch: int, sample_in_epoch: int
) -> Ids:
    # As upstream has it, `world` is the one in which replicas count once.
    settings = order_of(dataset) | {"batching_method": method, "replication": None}
    start = (epoch, sample_in_epoch, dataset.initial_physical_nodes)
    upcoming = dataset._rank.shared().next().rewound()

    def make_job(*args: Any) -> _native.Job:
        return _native.Job(dataset._native, *args).as_of(upcoming)

    if not overrides(dataset, "resample_streams"):
        return _deal(make_job, settings, world, *start)
    if method == "random":
        lengths, ids = dataset.resample_streams(epoch)
        places = _deal_passes(dataset, lengths, world, epoch, sample_in_epoch)
    else:
        streams = [dataset.resample_streams(epoch, stream) for stream in range(dataset.num_streams)]
        passes = [np.asarray(lengths).tolist() for lengths, _ in streams]
        if any(sum(own) != len(ids) for own, (_, ids) in zip(passes, streams, strict=True)):
            raise ValueError("`resample_streams` must give as many ids as its units add up to")
        ids = np.concatenate([ids for _, ids in streams])
        places = _deal(lambda *args: make_job(*args).over_passes(passes), settings, world, *start)
    return np.where(places == -1, -1, np.asarray(ids)[places])


def _deal_passes(
    dataset: DatasetCore, lengths: Ids, world: World, epoch: int, sample_in_epoch: int
) -> Ids:
    """Places among the ids that `resample_streams` gave."""
    if np.sum(lengths) < dataset.epoch_size:
        raise ValueError(
            f"`resample_streams` gave {np.sum(lengths)} samples, "
            f"but `epoch_size` is {dataset.epoch_size}"
        )
    nodes, block = dataset._shuffle_shape()
    cluster = (
        world.num_nodes,
        world.ranks_per_node,
        world.workers_per_rank,
        dataset.batch_size or 1,
    )
    resumed = (sample_in_epoch, dataset.initial_physical_nodes)
    places = get_partitions(dataset.partition_algo, dataset.epoch_size, nodes, *cluster, *resumed)
    if not dataset.shuffle:
        return places
    shuffled = get_shuffle(dataset.shuffle_algo, lengths, nodes, dataset.shuffle_seed, epoch, block)
    return np.where(places == -1, -1, shuffled[places])


for _method in ["random", "stratified", "per_stream", "device_per_stream"]:
    batching_methods[_method] = BUILT_IN_BATCHING[_method] = partial(_generate, _method)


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


def divide_spans(
    spans: list[tuple[int, int]], num_samples: int, num_parts: int
) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """Cuts ranges of ids into equal parts. Gives the pieces, and each part's range of them."""
    pieces: list[tuple[int, int]] = []
    ends = []
    waiting = spans[::-1]
    done = 0
    for part in range(1, num_parts + 1):
        room = num_samples * part // num_parts - done
        while waiting and (room or waiting[-1][0] == waiting[-1][1]):
            first, end = waiting.pop()
            cut = min(end, first + room)
            pieces.append((first, cut))
            waiting += [(cut, end)] if cut < end else []
            room -= cut - first
            done += cut - first
        ends.append(len(pieces))
    return pieces, list(zip([0, *ends], ends, strict=False))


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

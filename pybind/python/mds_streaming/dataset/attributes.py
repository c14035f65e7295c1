"""The kinds of a data set's attributes, which programs read and set as they do upstream's.

Upstream reads most of them anew for each epoch. Those of the order are read at each use here too.
The others have to reach Rust, or be refused.
"""

import operator
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar, cast

import numpy as np

T = TypeVar("T")

OF_THE_ORDER = [
    "batch_size",
    "batching_method",
    "partition_algo",
    "replication",
    "sampling_granularity",
    "sampling_method",
    "shuffle",
    "shuffle_algo",
    "shuffle_seed",
]

#: These are of the order too, and have a default that follows from the cluster.
DERIVED = ["num_canonical_nodes", "shuffle_block_size"]

#: A loaded state settles these for the rest of the run, unless they are set again.
OF_THE_RUN = {"initial_physical_nodes", "num_canonical_nodes", "shuffle_seed"}

#: Rust takes these when it opens the data set.
OF_THE_OPENING = {"allow_unsafe_types", "cache_limit", "predownload"}

#: These describe the data, which can't be changed by describing it otherwise.
OF_THE_DATA = {
    "num_shards",
    "num_streams",
    "sample_offset_per_shard",
    "sample_offset_per_stream",
    "samples_per_shard",
    "samples_per_stream",
    "shard_offset_per_stream",
    "shards",
    "shards_per_stream",
    "spanner",
    "stream_per_shard",
    "streams",
}


class Derived:
    """A setting that, if it was left open, reads as its default once the order has begun."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, dataset: object, value: int | None) -> None:
        vars(dataset)[self._name] = value

    def __get__(self, dataset: Any, owner: type) -> int | None:
        given: int | None = None if dataset is None else vars(dataset).get(self._name)
        if given or dataset is None or not vars(dataset).get("_has_begun"):
            return given
        shape: tuple[int, int] = dataset._shuffle_shape()
        return shape[DERIVED.index(self._name)]


class FromShardTable(Generic[T]):
    """An attribute that the data set's `ShardTable` works out on first use."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, dataset: Any, owner: type) -> T:
        return cast(T, self if dataset is None else getattr(dataset._shard_table, self._name))


def is_same(old: Any, new: Any) -> bool:
    """Whether setting an attribute of the data changes nothing."""
    if isinstance(old, np.ndarray):
        return np.array_equal(old, new)
    if isinstance(old, Sequence) and isinstance(new, Sequence):
        return list(map(id, old)) == list(map(id, new))
    return bool(old == new)


def warn_of_short_predownload(predownload: int | None, batch_size: int | None) -> None:
    if predownload is not None and batch_size is not None and predownload < batch_size:
        warnings.warn(
            f"predownload < batch_size ({predownload} < {batch_size}). This may result in "
            "slower batch time. Recommendation is to set no `predownload`, so that it adapts",
            stacklevel=3,
        )


def settled_by(state: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that a loaded checkpoint sets for the rest of its run."""
    settled = {"shuffle_seed": operator.index(state["shuffle_seed"])}
    if state["epoch"] < 0 or not state.get("num_canonical_nodes"):
        return settled
    return settled | {
        "num_canonical_nodes": operator.index(state["num_canonical_nodes"]),
        "initial_physical_nodes": state.get("initial_physical_nodes"),
    }


def check_settable(dataset: object, name: str, value: Any) -> None:
    if name in OF_THE_DATA and not is_same(getattr(dataset, name), value):
        raise AttributeError(
            f"`{name}` can't be changed once the data set is open: make a new one, with other "
            "`streams` or a `subset`"
        )


def check_mixture_unread(dataset: Any, name: str, value: Any) -> None:
    """A mixture's positions run on through the epochs, so none of those is a fresh start."""
    is_of_the_order = name in OF_THE_ORDER + DERIVED
    if is_of_the_order and getattr(dataset, name) != value and dataset.first_unread > 0:
        raise AttributeError(
            f"`{name}` can't be changed once a mixture has begun: load a state into a new data set"
        )

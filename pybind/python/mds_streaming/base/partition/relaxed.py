"""Upstream's `streaming.base.partition.relaxed`."""

from functools import partial

from mds_streaming.dataset.order import get_partitions

__all__ = ["get_partitions_relaxed"]

get_partitions_relaxed = partial(get_partitions, "relaxed")

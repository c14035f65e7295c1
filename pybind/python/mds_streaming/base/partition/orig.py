"""Upstream's `streaming.base.partition.orig`."""

from functools import partial

from mds_streaming.dataset.order import get_partitions

__all__ = ["get_partitions_orig"]

get_partitions_orig = partial(get_partitions, "orig")

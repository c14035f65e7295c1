"""Upstream's `streaming.base.partition`."""

from mds_streaming.base.partition.orig import get_partitions_orig
from mds_streaming.base.partition.relaxed import get_partitions_relaxed
from mds_streaming.dataset.order import get_partitions

__all__ = ["algos", "get_partitions", "get_partitions_orig", "get_partitions_relaxed"]

algos = {"orig": get_partitions_orig, "relaxed": get_partitions_relaxed}

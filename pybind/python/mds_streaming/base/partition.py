"""Upstream's `streaming.base.partition`."""

from functools import partial

from mds_streaming.order import get_partitions as get_partitions

algos = {name: partial(get_partitions, name) for name in ["orig", "relaxed"]}

get_partitions_orig = algos["orig"]
get_partitions_relaxed = algos["relaxed"]

"""Upstream's `streaming.base.shuffle.naive`."""

from functools import partial

from mds_streaming.dataset.order import get_shuffle

__all__ = ["get_shuffle_naive"]

get_shuffle_naive = partial(get_shuffle, "naive")

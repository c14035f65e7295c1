"""Upstream's `streaming.base.shuffle.py1e`."""

from functools import partial

from mds_streaming.dataset.order import get_shuffle

__all__ = ["get_shuffle_py1e"]

get_shuffle_py1e = partial(get_shuffle, "py1e")

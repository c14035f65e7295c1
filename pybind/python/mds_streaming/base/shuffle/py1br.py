"""Upstream's `streaming.base.shuffle.py1br`."""

from functools import partial

from mds_streaming.dataset.order import get_shuffle

__all__ = ["get_shuffle_py1br"]

get_shuffle_py1br = partial(get_shuffle, "py1br")

"""Upstream's `streaming.base.shuffle.py2s`."""

from functools import partial

from mds_streaming.dataset.order import get_shuffle

__all__ = ["get_shuffle_py2s"]

get_shuffle_py2s = partial(get_shuffle, "py2s")

"""Upstream's `streaming.base.shuffle.py1s`."""

from functools import partial

from mds_streaming.dataset.order import divide_spans, get_shuffle

__all__ = ["divide_spans", "get_shuffle_py1s"]

get_shuffle_py1s = partial(get_shuffle, "py1s")

"""Upstream's `streaming.base.shuffle`."""

from functools import partial

from mds_streaming.order import get_shuffle as get_shuffle

algos = {name: partial(get_shuffle, name) for name in ["naive", "py1br", "py1e", "py1s", "py2s"]}

get_shuffle_naive = algos["naive"]
get_shuffle_py1br = algos["py1br"]
get_shuffle_py1e = algos["py1e"]
get_shuffle_py1s = algos["py1s"]
get_shuffle_py2s = algos["py2s"]

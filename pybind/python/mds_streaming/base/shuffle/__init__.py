"""Upstream's `streaming.base.shuffle`."""

from mds_streaming.base.shuffle.naive import get_shuffle_naive
from mds_streaming.base.shuffle.py1br import get_shuffle_py1br
from mds_streaming.base.shuffle.py1e import get_shuffle_py1e
from mds_streaming.base.shuffle.py1s import get_shuffle_py1s
from mds_streaming.base.shuffle.py2s import get_shuffle_py2s
from mds_streaming.dataset.order import get_shuffle

__all__ = [
    "algos",
    "get_shuffle",
    "get_shuffle_naive",
    "get_shuffle_py1br",
    "get_shuffle_py1e",
    "get_shuffle_py1s",
    "get_shuffle_py2s",
]

algos = {
    "naive": get_shuffle_naive,
    "py1br": get_shuffle_py1br,
    "py1e": get_shuffle_py1e,
    "py1s": get_shuffle_py1s,
    "py2s": get_shuffle_py2s,
}

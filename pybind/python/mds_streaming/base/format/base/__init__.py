"""Upstream's `streaming.base.format.base`."""

from mds_streaming import _lazy
from mds_streaming.formats.shards import FileInfo, Reader

__all__ = ["FileInfo", "Reader"]

__getattr__ = _lazy.loader(__name__)

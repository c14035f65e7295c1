"""Upstream's `streaming.base.format.mds`."""

from mds_streaming import _lazy
from mds_streaming.formats.shards import MDSReader
from mds_streaming.writer.writer import MDSWriter

__all__ = ["MDSReader", "MDSWriter"]

__getattr__ = _lazy.loader(__name__)

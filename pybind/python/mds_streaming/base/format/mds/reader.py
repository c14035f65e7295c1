"""Upstream's `streaming.base.format.mds.reader`."""

from mds_streaming.shards import MDSReader

__all__ = ["MDSReader"]

"""Upstream's `streaming.base.format.mds.reader`."""

from mds_streaming.formats.shards import MDSReader

__all__ = ["MDSReader"]

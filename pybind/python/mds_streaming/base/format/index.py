"""Upstream's `streaming.base.format.index`."""

from mds_streaming.formats.shards import get_index_basename

__all__ = ["get_index_basename"]

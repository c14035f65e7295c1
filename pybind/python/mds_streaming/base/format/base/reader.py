"""Upstream's `streaming.base.format.base.reader`."""

from mds_streaming.shards import FileInfo, Reader

__all__ = ["FileInfo", "Reader"]

"""Upstream's `streaming.base.format.base.reader`."""

from mds_streaming.formats.shards import FileInfo, JointReader, Reader, SplitReader

__all__ = ["FileInfo", "JointReader", "Reader", "SplitReader"]

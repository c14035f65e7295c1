"""Upstream's `streaming.base.format.mds.writer`."""

from mds_streaming.writer.writer import MDSWriter

__all__ = ["MDSWriter"]

"""Upstream's `streaming.base.format.base.writer`."""

from mds_streaming.writer import Writer

__all__ = ["Writer"]

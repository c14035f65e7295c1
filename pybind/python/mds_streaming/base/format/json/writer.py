"""Upstream's `streaming.base.format.json.writer`."""

from mds_streaming.writer.text_writers import JSONWriter

__all__ = ["JSONWriter"]

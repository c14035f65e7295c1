"""Upstream's `streaming.base.format.json`."""

from mds_streaming import _lazy
from mds_streaming.formats.shards import JSONReader
from mds_streaming.writer.text_writers import JSONWriter

__all__ = ["JSONReader", "JSONWriter"]

__getattr__ = _lazy.loader(__name__)

"""Upstream's `streaming.base.format.json.reader`."""

from mds_streaming.formats.shards import JSONReader

__all__ = ["JSONReader"]

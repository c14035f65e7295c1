"""Upstream's `streaming.base.stream`."""

from mds_streaming.dataset.stream import Stream, streams_registry

__all__ = ["Stream", "streams_registry"]

"""Upstream's `streaming.base.dataset`."""

from mds_streaming.dataset import StreamingDataset
from mds_streaming.stream import Stream

__all__ = ["Stream", "StreamingDataset"]

"""Upstream's `streaming.base.dataset`."""

from mds_streaming.dataset.stream import Stream
from mds_streaming.dataset.streaming_dataset import StreamingDataset

__all__ = ["Stream", "StreamingDataset"]

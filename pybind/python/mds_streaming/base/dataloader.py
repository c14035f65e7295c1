"""Upstream's `streaming.base.dataloader`."""

from mds_streaming.dataloader import StreamingDataLoader

__all__ = ["StreamingDataLoader"]

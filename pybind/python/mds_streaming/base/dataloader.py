"""Upstream's `streaming.base.dataloader`."""

from mds_streaming.loader.dataloader import StreamingDataLoader

__all__ = ["StreamingDataLoader"]

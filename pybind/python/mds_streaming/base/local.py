"""Upstream's `streaming.base.local`."""

from mds_streaming.dataset.local import LocalDataset

__all__ = ["LocalDataset"]

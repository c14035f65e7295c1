"""Upstream's `streaming.base.local`."""

from mds_streaming.local import LocalDataset

__all__ = ["LocalDataset"]

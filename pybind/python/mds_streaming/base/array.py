"""Upstream's `streaming.base.array`."""

from mds_streaming.dataset.array import Array

__all__ = ["Array"]

"""Upstream's `streaming.base.array`."""

from mds_streaming.array import Array

__all__ = ["Array"]

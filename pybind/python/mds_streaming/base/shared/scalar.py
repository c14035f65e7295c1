"""Upstream's `streaming.base.shared.scalar`."""

from mds_streaming.shared.array import SharedScalar

__all__ = ["SharedScalar"]

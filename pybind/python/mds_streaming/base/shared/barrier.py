"""Upstream's `streaming.base.shared.barrier`."""

from mds_streaming.shared.barrier import SharedBarrier

__all__ = ["SharedBarrier"]

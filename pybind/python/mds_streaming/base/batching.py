"""Upstream's `streaming.base.batching`."""

from mds_streaming.order import generate_work

__all__ = ["generate_work"]

"""Upstream's `streaming.base.sampling`."""

from mds_streaming.dataset.order import get_sampling

__all__ = ["get_sampling"]

"""Upstream's `streaming.base.spanner`."""

from mds_streaming.dataset.spanner import Spanner

__all__ = ["Spanner"]

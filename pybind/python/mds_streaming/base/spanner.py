"""Upstream's `streaming.base.spanner`."""

from mds_streaming.spanner import Spanner

__all__ = ["Spanner"]

"""Upstream's `streaming.base.world`."""

from mds_streaming.world import World

__all__ = ["World"]

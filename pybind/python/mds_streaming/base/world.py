"""Upstream's `streaming.base.world`."""

from mds_streaming.dataset.world import World

__all__ = ["World"]

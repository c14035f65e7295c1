"""Upstream's `streaming.text.pile`."""

from mds_streaming.text import StreamingPile

__all__ = ["StreamingPile"]

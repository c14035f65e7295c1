"""Upstream's `streaming.text.c4`."""

from mds_streaming.text import StreamingC4

__all__ = ["StreamingC4"]

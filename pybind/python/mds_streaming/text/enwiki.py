"""Upstream's `streaming.text.enwiki`."""

from mds_streaming.text import StreamingEnWiki

__all__ = ["StreamingEnWiki"]

"""Upstream's `streaming.base.hashing`."""

from mds_streaming.formats.hashing import get_hash, get_hashes, is_hash

__all__ = ["get_hash", "get_hashes", "is_hash"]

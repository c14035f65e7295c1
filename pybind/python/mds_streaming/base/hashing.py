"""Upstream's `streaming.base.hashing`."""

from mds_streaming.hashing import get_hash, get_hashes, is_hash

__all__ = ["get_hash", "get_hashes", "is_hash"]

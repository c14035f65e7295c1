"""The hashes that an index can record."""

from mds_streaming import _native
from mds_streaming.formats.compression import as_bytes


def get_hashes() -> set[str]:
    """The names of all algorithms."""
    return set(_native.hash_names())


def is_hash(algo: str) -> bool:
    """Whether there is such an algorithm."""
    return algo in get_hashes()


def get_hash(algo: str, data: bytes) -> str:
    """A digest, in hexadecimal."""
    return _native.hex_digest(algo, as_bytes(data))

"""Sizes and counts, given as numbers or as text."""

from mds_streaming import _native


def bytes_to_int(bytes_str: float | str) -> int:
    """The number of bytes in `1000`, `"64mb"` or `"1.5gb"`. A kilobyte is 1,024 bytes."""
    return _native.parse_bytes(bytes_str) if isinstance(bytes_str, str) else int(bytes_str)


def number_abbrev_to_int(abbrev_str: float | str) -> int:
    """The count in `1000`, `"10k"` or `"1.5b"`, where `b` is a billion."""
    return _native.parse_count(abbrev_str) if isinstance(abbrev_str, str) else int(abbrev_str)

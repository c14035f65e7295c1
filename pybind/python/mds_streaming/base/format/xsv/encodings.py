"""Upstream's `streaming.base.format.xsv.encodings`."""

from mds_streaming.formats.xsv_encodings import (
    Encoding,
    Float,
    Int,
    Str,
    _encodings,
    is_xsv_encoding,
    xsv_decode,
    xsv_encode,
)

__all__ = [
    "Encoding",
    "Float",
    "Int",
    "Str",
    "_encodings",
    "is_xsv_encoding",
    "xsv_decode",
    "xsv_encode",
]

"""Upstream's `streaming.base.format.json.encodings`."""

from mds_streaming.formats.json_encodings import (
    Encoding,
    Float,
    Int,
    Str,
    _encodings,
    is_json_encoded,
    is_json_encoding,
)

__all__ = ["Encoding", "Float", "Int", "Str", "_encodings", "is_json_encoded", "is_json_encoding"]

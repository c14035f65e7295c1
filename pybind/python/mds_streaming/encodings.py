"""Column encodings and their registry, under their documented path."""

from mds_streaming.formats.encodings import *  # noqa: F403
from mds_streaming.formats.encodings import _encodings as _encodings

"""Upstream's `streaming.base.format.mds.encodings`."""

from mds_streaming.formats.encodings import *  # noqa: F403
from mds_streaming.formats.encodings import _encodings as _encodings

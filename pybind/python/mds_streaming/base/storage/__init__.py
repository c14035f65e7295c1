"""Upstream's `streaming.base.storage`."""

from mds_streaming import _lazy
from mds_streaming.storage import *  # noqa: F403

__getattr__ = _lazy.loader(__name__)

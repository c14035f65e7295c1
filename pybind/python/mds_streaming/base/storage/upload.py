"""Upstream's `streaming.base.storage.upload`."""

from mds_streaming.storage.upload import *  # noqa: F403

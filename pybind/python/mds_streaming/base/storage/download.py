"""Upstream's `streaming.base.storage.download`."""

from mds_streaming.storage.download import *  # noqa: F403

"""Upstream's `streaming.base.constant`."""

from mds_streaming.constant import *  # noqa: F403

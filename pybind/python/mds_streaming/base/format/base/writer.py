"""Upstream's `streaming.base.format.base.writer`."""

from mds_streaming.shard_writers import JointWriter, SplitWriter
from mds_streaming.writer import Writer

__all__ = ["JointWriter", "SplitWriter", "Writer"]

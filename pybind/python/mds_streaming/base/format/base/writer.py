"""Upstream's `streaming.base.format.base.writer`."""

from mds_streaming.writer.shard_writers import JointWriter, SplitWriter
from mds_streaming.writer.writer import Writer

__all__ = ["JointWriter", "SplitWriter", "Writer"]

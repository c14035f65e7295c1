"""Writing data sets: the writers, merging their indexes, and deriving new columns."""

from mds_streaming.writer.writer import MDSWriter, Writer

__all__ = ["MDSWriter", "Writer"]

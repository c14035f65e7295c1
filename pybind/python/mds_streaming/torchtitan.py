"""The data loader for torchtitan, under its documented path."""

from mds_streaming.integrations.torchtitan import TitanDataLoader

__all__ = ["TitanDataLoader"]

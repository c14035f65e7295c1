"""Upstream's `streaming.vision.cifar10`."""

from mds_streaming.vision import StreamingCIFAR10

__all__ = ["StreamingCIFAR10"]

"""Upstream's `streaming.vision.imagenet`."""

from mds_streaming.vision import StreamingImageNet

__all__ = ["StreamingImageNet"]

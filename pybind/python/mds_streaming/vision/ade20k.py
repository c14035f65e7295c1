"""Upstream's `streaming.vision.ade20k`."""

from mds_streaming.vision import StreamingADE20K

__all__ = ["StreamingADE20K"]

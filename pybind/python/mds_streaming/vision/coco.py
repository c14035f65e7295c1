"""Upstream's `streaming.vision.coco`."""

from mds_streaming.vision import StreamingCOCO

__all__ = ["StreamingCOCO"]

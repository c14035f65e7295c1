"""The batches of `StreamingDataset.batches`, under their documented path."""

from mds_streaming.dataset.batches import Batches
from mds_streaming.dataset.batching import Pack, Pad
from mds_streaming.dataset.page import Page

__all__ = ["Batches", "Pack", "Pad", "Page"]

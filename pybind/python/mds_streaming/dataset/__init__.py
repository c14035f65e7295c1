"""Reading a data set: its streams, its order and its batches. Start at `streaming_dataset`."""

from mds_streaming import _lazy

__getattr__ = _lazy.loader(__name__, {"StreamingDataset": _lazy.CLASSES["StreamingDataset"]})

"""MosaicML Streaming, made again in Rust. Use it as `import mds_streaming as streaming`."""

from typing import TYPE_CHECKING

from mds_streaming import _lazy
from mds_streaming._native import __version__

if TYPE_CHECKING:
    from mds_streaming import multimodal, text, transforms, vision
    from mds_streaming.dataset.batching import Bucket, Pack, Pad
    from mds_streaming.dataset.local import LocalDataset
    from mds_streaming.dataset.mixture import Mixture
    from mds_streaming.dataset.peers import PeerCache
    from mds_streaming.dataset.state.all_ranks import AllRanks
    from mds_streaming.dataset.stream import Stream
    from mds_streaming.dataset.streaming_dataset import StreamingDataset
    from mds_streaming.dataset.subset import Split
    from mds_streaming.integrations.dcp import load_dcp_state
    from mds_streaming.loader.dataloader import StreamingDataLoader
    from mds_streaming.writer.derivation import derive
    from mds_streaming.writer.text_writers import CSVWriter, JSONWriter, TSVWriter, XSVWriter
    from mds_streaming.writer.writer import MDSWriter

__all__ = [
    "AllRanks",
    "Bucket",
    "CSVWriter",
    "JSONWriter",
    "LocalDataset",
    "MDSWriter",
    "Mixture",
    "Pack",
    "Pad",
    "PeerCache",
    "Split",
    "Stream",
    "StreamingDataLoader",
    "StreamingDataset",
    "TSVWriter",
    "XSVWriter",
    "__version__",
    "derive",
    "load_dcp_state",
    "multimodal",
    "text",
    "transforms",
    "vision",
]

__getattr__ = _lazy.loader(__name__, _lazy.CLASSES)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

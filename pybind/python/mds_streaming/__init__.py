"""MosaicML Streaming, made again in Rust. Use it as `import mds_streaming as streaming`."""

from typing import TYPE_CHECKING

from mds_streaming import _lazy
from mds_streaming._native import __version__

if TYPE_CHECKING:
    from mds_streaming import multimodal, text, transforms, vision
    from mds_streaming.batches import Pack, Pad
    from mds_streaming.dataloader import StreamingDataLoader
    from mds_streaming.dataset import StreamingDataset
    from mds_streaming.derivation import derive
    from mds_streaming.local import LocalDataset
    from mds_streaming.mixture import Mixture
    from mds_streaming.peers import PeerCache
    from mds_streaming.stream import Stream
    from mds_streaming.subset import Split
    from mds_streaming.text_writers import CSVWriter, JSONWriter, TSVWriter, XSVWriter
    from mds_streaming.writer import MDSWriter

__all__ = [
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
    "multimodal",
    "text",
    "transforms",
    "vision",
]

__getattr__ = _lazy.loader(__name__, _lazy.CLASSES)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

"""MosaicML Streaming, made again in Rust. Use it as `import mds_streaming as streaming`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mds_streaming._native import __version__

if TYPE_CHECKING:
    from mds_streaming.dataloader import StreamingDataLoader
    from mds_streaming.dataset import StreamingDataset
    from mds_streaming.stream import Stream
    from mds_streaming.writer import MDSWriter

__all__ = ["MDSWriter", "Stream", "StreamingDataLoader", "StreamingDataset", "__version__"]

# Loaded on first use, so that a program which only writes never waits for torch.
_MODULES = {
    "MDSWriter": "writer",
    "Stream": "stream",
    "StreamingDataLoader": "dataloader",
    "StreamingDataset": "dataset",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

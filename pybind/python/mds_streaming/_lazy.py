"""Packages whose members load on first use, so that a program which only writes needs no torch."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def loader(package: str, homes: Mapping[str, str] | None = None) -> Callable[[str], Any]:
    """A package's `__getattr__`, for its submodules and for the names in other modules' `homes`."""

    def load(name: str) -> Any:
        if homes and name in homes:
            value = getattr(import_module(f"mds_streaming.{homes[name]}"), name)
        elif name.isidentifier() and find_spec(f"{package}.{name}"):
            value = import_module(f"{package}.{name}")
        else:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        setattr(sys.modules[package], name, value)
        return value

    return load


#: The module of each class and function at the top level.
CLASSES = {
    "AllRanks": "dataset.state.all_ranks",
    "Bucket": "dataset.batching",
    "CSVWriter": "writer.text_writers",
    "JSONWriter": "writer.text_writers",
    "LocalDataset": "dataset.local",
    "MDSWriter": "writer.writer",
    "Mixture": "dataset.mixture",
    "Pack": "dataset.batching",
    "Pad": "dataset.batching",
    "PeerCache": "dataset.peers",
    "Split": "dataset.subset",
    "Stream": "dataset.stream",
    "StreamingDataLoader": "loader.dataloader",
    "StreamingDataset": "dataset.streaming_dataset",
    "TSVWriter": "writer.text_writers",
    "XSVWriter": "writer.text_writers",
    "derive": "writer.derivation",
    "load_dcp_state": "integrations.dcp",
}

"""The validation side of a data set's splits."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from mds_streaming.dataset.core import DatasetCore
from mds_streaming.dataset.stream import WEIGHTS, Stream
from mds_streaming.dataset.subset import Split, describe

D = TypeVar("D", bound=DatasetCore)

#: What the streams have taken over already, and what only training needs.
_LEFT_OUT = [
    *["remote", "local", "format", "format_options", "index", "stream_name", "stream_config"],
    *["storage_options", "mixture", "order", "epoch_size", "shuffle", "batching_method"],
    *["subset", "peer_cache"],
]


def of(dataset: D, overrides: Mapping[str, Any]) -> D:
    subset = dataset._arguments["subset"]
    is_split_as_one = isinstance(subset, Split) and subset.side == "train"
    if not is_split_as_one and (subset is not None or not any(map(_is_split, dataset.streams))):
        raise ValueError(
            "nothing is held out: give the streams `subset=Split('train', ...)`, and the data set "
            "no other `subset`"
        )
    arguments = {name: own for name, own in dataset._arguments.items() if name not in _LEFT_OUT}
    arguments |= {
        "streams": [_copy(stream, not is_split_as_one) for stream in dataset.streams],
        "subset": replace(subset, side="validation") if is_split_as_one else None,
        "batch_size": dataset.batch_size,
        "evaluation": True,
        "with_ids": True,
    }
    other = copy.copy(dataset)
    DatasetCore.__init__(other, **arguments | dict(overrides))
    return other


def _is_split(stream: Stream) -> bool:
    return stream._subset is not None and stream._subset[0] == "train"


def _copy(stream: Stream, changes_sides: bool) -> Stream:
    """Without a weight. One that holds nothing out stays, so that streams keep their numbers."""
    other = copy.copy(stream)
    for name in WEIGHTS:
        vars(other).pop(name, None)
    other._weight, other._derived = {}, {}
    if changes_sides and stream._subset and _is_split(stream):
        other._subset = "validation", stream._subset[1]
    elif changes_sides:
        other._subset = describe([])
    return other

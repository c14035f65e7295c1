"""What happens when a program sets an attribute of an open data set, or of one of its streams.

Upstream reads most of them anew for each epoch. Those of the order are read at each use here too.
The others have to reach Rust, or be refused.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mds_streaming._native import Dataset
from mds_streaming._position import Position
from mds_streaming.shards import Reader
from mds_streaming.sizes import bytes_to_int
from mds_streaming.stream import WEIGHTS, Stream

#: A loaded state settles these for the rest of the run, unless they are set again.
_OF_THE_RUN = {"initial_physical_nodes", "num_canonical_nodes", "shuffle_seed"}

#: Rust takes these when it opens the data set.
_OF_THE_OPENING = {"allow_unsafe_types", "cache_limit", "predownload"}

#: These describe the data, which can't be changed by describing it otherwise.
_OF_THE_DATA = {
    "num_shards",
    "num_streams",
    "sample_offset_per_shard",
    "sample_offset_per_stream",
    "samples_per_shard",
    "samples_per_stream",
    "shard_offset_per_stream",
    "shards",
    "shards_per_stream",
    "spanner",
    "stream_per_shard",
    "streams",
}


class Settable(Position):
    """A base of `StreamingDataset`, which sets these attributes."""

    streams: Sequence[Stream]
    _own_shards: list[list[Reader] | None]
    #: What Rust opened, once that is done.
    _opened: "Opened"

    def __setattr__(self, name: str, value: Any) -> None:
        if "_opened" not in vars(self):
            return super().__setattr__(name, value)
        if name in _OF_THE_DATA and not _is_same(getattr(self, name), value):
            raise AttributeError(
                f"`{name}` can't be changed once the data set is open: make a new one, with other "
                "`streams` or a `subset`"
            )
        is_changed = name in _OF_THE_RUN | _OF_THE_OPENING and vars(self).get(name) != value
        super().__setattr__(name, value)
        if is_changed and name in _OF_THE_RUN:
            self._rank.shared().resettle(self._any_job(), self.initial_physical_nodes)
        elif is_changed:
            self._open_again_when_used()

    def _open(self, options: dict[str, Any]) -> "Opened":
        pairs = zip(self.streams, self._own_shards, strict=True)
        described = [stream._describe(own) for stream, own in pairs]
        self._native = Dataset(described, options)
        return Opened(self._native, list(self.streams), described, options)

    def _watch_attributes(self, opened: "Opened") -> None:
        self._opened = opened
        for stream in opened.streams:
            stream._watch(self)

    def _stream_changed(self, stream: Stream, name: str, value: Any) -> None:
        if name not in WEIGHTS:
            return self._open_again_when_used()
        for number, own in enumerate(self._opened.streams):
            if own is stream:
                self._reweigh(number, name, int(value) if name == "choose" else value)

    def _refuse_other_streams(self) -> None:
        if not _is_same(self.streams, self._opened.streams):
            raise ValueError("`streams` has been changed since the data set was opened")

    def _open_again_when_used(self) -> None:
        # Not at once, since `remote` and `local` can only be set one after the other.
        vars(self).pop("_native", None)

    @cached_property
    def _native(self) -> Dataset:  # type: ignore[override]
        """The same shards and weights, opened with the attributes as they are now."""
        old = self._opened
        options = old.options | {name: getattr(self, name) for name in _OF_THE_OPENING}
        options["cache_limit"] = bytes_to_int(options["cache_limit"] or 0) or None
        described, have_moved = [], []
        for stream, own, before in zip(old.streams, self._own_shards, old.described, strict=True):
            now = stream._describe_access(own)
            described.append(before | now)
            have_moved.append(_places(before) != _places(now))
        native = Dataset(described, options, old.native.pins(have_moved))
        native.count_in(self._rank.shared())
        self._opened = Opened(native, old.streams, described, options)
        if any(have_moved):
            vars(self).pop("shards", None)
        return native


@dataclass
class Opened:
    """Rust's data set, and what it was opened with."""

    native: Dataset
    streams: list[Stream]
    described: list[dict[str, Any]]
    options: dict[str, Any]


def _places(described: dict[str, Any]) -> tuple[str, str | None]:
    return described["local"], described["remote"] and described["remote"].url


def _is_same(old: Any, new: Any) -> bool:
    if isinstance(old, np.ndarray):
        return np.array_equal(old, new)
    if isinstance(old, Sequence) and isinstance(new, Sequence):
        return list(map(id, old)) == list(map(id, new))
    return bool(old == new)

"""Rust's data set and what it was opened with, so that it can be opened again with changes."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mds_streaming import _native
from mds_streaming._native import Dataset
from mds_streaming.dataset.mixture import describe_mixture
from mds_streaming.dataset.peers import placed_peers
from mds_streaming.dataset.stream import Stream, stream_class
from mds_streaming.dataset.subset import as_ids, describe
from mds_streaming.formats.shards import BUILT_IN_READERS, Reader
from mds_streaming.formats.sizes import bytes_to_int, number_abbrev_to_int
from mds_streaming.storage.remote import Remote

_DEFAULTS_OF_STREAMS = [
    "remote",
    "local",
    "split",
    "download_retry",
    "download_timeout",
    "validate_hash",
    "keep_zip",
]
_OF_A_CORPUS = ["format", "format_options", "index"]
_PASSED_ON = [
    "allow_unsafe_types",
    "columns",
    "compressed_cache",
    "parallel_fetches",
    "predownload",
    "shuffle_seed",
]


@dataclass
class Opening:
    native: Dataset
    streams: list[Stream]
    #: For each stream, the shards that a subclass lists itself, if it does.
    own_shards: list[list[Reader] | None]
    described: list[dict[str, Any]]
    options: dict[str, Any]

    @classmethod
    def of(cls, streams: Sequence[Stream], options: dict[str, Any]) -> "Opening":
        """Opens the streams, and tells each its share of an epoch."""
        own_shards = [stream._own_shards(options["allow_unsafe_types"]) for stream in streams]
        described = [
            stream._describe(own, options["allow_unsafe_types"])
            for stream, own in zip(streams, own_shards, strict=True)
        ]
        if any(
            stream._joined and _has_own_readers([own])
            for stream, own in zip(streams, own_shards, strict=True)
        ):
            raise ValueError("A stream whose shards have readers of your own can't have a `join`")
        native = Dataset(described, options)
        for stream, (_, samples, choose, proportion) in zip(streams, native.shares(), strict=True):
            stream._take_share(samples, choose, proportion)
        return cls(native, list(streams), own_shards, described, options)

    @property
    def has_mixture(self) -> bool:
        return self.options["mixture"] is not None

    def has_own_readers(self) -> bool:
        """Whether a subclass reads some shards itself."""
        return _has_own_readers(self.own_shards)

    def again(self, changed_options: Mapping[str, Any]) -> "Opening":
        """The same shards and weights, with these options and the streams as they are now."""
        options = {**self.options, **changed_options}
        options["cache_limit"] = bytes_to_int(options["cache_limit"] or 0) or None
        streams = zip(self.streams, self.own_shards, self.described, strict=True)
        described = [before | stream._describe_access(own) for stream, own, before in streams]
        pairs = zip(self.described, described, strict=True)
        pins = self.native.pins([_places(before) != _places(now) for before, now in pairs])
        native = Dataset(described, options, pins)
        return Opening(native, self.streams, self.own_shards, described, options)


def _has_own_readers(own_shards: Sequence[list[Reader] | None]) -> bool:
    kinds = {type(shard) for shards in own_shards for shard in shards or []}
    return not kinds.issubset(BUILT_IN_READERS)


def _places(described: dict[str, Any]) -> tuple[str, str | None]:
    return described["local"], described["remote"] and described["remote"].url


def options_among(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a data set's arguments that Rust opens it with."""
    converters: dict[str, Callable[[Any], Any]] = {
        "cache_limit": bytes_to_int,
        "epoch_size": number_abbrev_to_int,
        "shared_cache": os.path.abspath,
        "shared_cache_limit": bytes_to_int,
    }
    options = {name: arguments[name] for name in _PASSED_ON}
    for name, convert in converters.items():
        options[name] = convert(arguments[name]) if arguments[name] else None
    return options | {
        "mixture": describe_mixture(arguments["mixture"]),
        "order": None if arguments["order"] is None else as_ids(arguments["order"], "order"),
        "peer_cache": placed_peers(arguments),
        "subset": describe(arguments["subset"]),
        "with_ids": bool(arguments["with_ids"]),
    }


def complete_streams(arguments: Mapping[str, Any]) -> Sequence[Stream]:
    """The given streams, or else one of a registered class, with the data set's defaults."""
    given: Sequence[Stream] | None = arguments["streams"]
    class_name = arguments["stream_name"]
    class_arguments = arguments["stream_config"]
    storage_options = arguments["storage_options"]
    defaults = {name: arguments[name] for name in _DEFAULTS_OF_STREAMS}
    if given and (class_name != "stream" or class_arguments):
        raise ValueError("`stream_name` and `stream_config` don't apply to given `streams`")
    # A class that was written for upstream doesn't take these.
    in_place = {name: arguments[name] for name in _OF_A_CORPUS if arguments[name]}
    if given and in_place:
        raise ValueError(f"With `streams`, give `{next(iter(in_place))}` to each `Stream`")
    streams = given or [stream_class(class_name)(**defaults | in_place | (class_arguments or {}))]
    if given and storage_options:
        every = [one for stream in given for one in (stream, *stream._joined)]
        urls = [stream.remote or "" for stream in every if stream.storage_options is None]
        _native.check_one_server(urls, Remote("", options=storage_options).settings())
    for stream in streams:
        if not given:
            # Not as a default, which a folder among several streams passes over.
            stream.storage_options = stream.storage_options or storage_options
        stream.apply_default({**defaults, "storage_options": storage_options})
    return streams

"""One source of samples."""

import hashlib
import json
import os
import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from mds_streaming import _native
from mds_streaming._overrides import is_overridden
from mds_streaming.dataset.in_place import InPlace, Remotes, located, one_place
from mds_streaming.dataset.registry import TypedRegistry, create_registry
from mds_streaming.dataset.subset import Subset, as_ids, describe
from mds_streaming.dataset.world import World
from mds_streaming.formats.compression import decompress
from mds_streaming.formats.hashing import get_hash
from mds_streaming.formats.shards import (
    BUILT_IN_READERS,
    READERS,
    FileInfo,
    Reader,
    get_index_basename,
    readers_of,
)
from mds_streaming.storage.download import ReadOnlyClient, remote_for_reading
from mds_streaming.storage.remote import DEFAULT_TIMEOUT, Remote
from mds_streaming.transforms.chains import Transforms

Path = str | os.PathLike[str]

WEIGHTS = ["proportion", "repeat", "choose"]

#: The attributes that say where the shards are, and how to fetch them.
_ACCESS = [
    "download_retry",
    "download_timeout",
    "keep_zip",
    "local",
    "remote",
    "split",
    "storage_options",
    "validate_hash",
]


class _Watcher(Protocol):
    """An open data set."""

    def _stream_changed(self, stream: "Stream", name: str, value: Any) -> None: ...


#: The open data sets that read each stream, by its id. They are kept out of the stream itself, so
#: that a copy of it isn't theirs too.
_READERS: dict[int, "weakref.WeakValueDictionary[int, _Watcher]"] = {}


class Stream:
    """An index and its shards, with a weight among a data set's other streams.

    At most one of `proportion`, `repeat` and `choose` may be given. Opening a data set fills in
    all three, and setting one then counts from the next epoch. Options that are left as `None`
    come from the data set.

    A subclass may override `get_shards`, to choose the shards or give readers of its own, and
    `_download_file`, `prepare_shard`, `_prepare_shard_part` or `_decompress_shard_part`, to fetch
    them in its own way. Every rank calls an override of `set_up_local` as it opens the stream.

    Args:
        remote: Where the data is. Without it, `local` holds the data itself.
        local: The folder that caches it. Without it, a private, temporary one named after `remote`.
        split: A subfolder of both.
        proportion: Its share of an epoch, relative to the other streams' proportions.
        repeat: How often each of its samples comes in an epoch.
        choose: How many samples it gives to an epoch.
        download_retry: How often a failed or damaged download is tried again.
        download_timeout: Seconds without progress after which a download has failed.
        validate_hash: A hash from the index that each shard must match.
        keep_zip: Whether compressed shards stay in the cache once decompressed.
        storage_options: Settings for the remote's store, such as `endpoint_url` or `profile`.
        name: What a `Mixture`, its states and `stats` call it.
        subset: The samples to read, by their ids within the stream: a `range`, a list of ids, a
            mask or a `Split`. Its weight applies to those.
        where: Batches have only those of its samples for which this holds, as in `batches`.
        exclude: Samples that batches leave out, by their ids within the stream as it is stored.
            Unlike `subset`, this may change at a resume.
        transforms: Its own, as in `batches`. They run before the batches' transforms.
        format: Reads files in a format of `mds convert`, such as `parquet`, where they lie.
            `remote` is then a folder, a file, a pattern or a list, and `split` is one like `train`.
        format_options: Flags of `mds convert` for those, such as `{"column": {"id": "str"}}`.
        index: The file that `mds index` has saved for them, unless it is beside them.
        join: Streams with as many samples, whose columns are added to this one's by position.
        on: A column that this and each of those has, and that must agree in every sample.
    """

    proportion: float
    repeat: float
    choose: int
    # Subclasses have their own uses for attributes such as `name` and `format`.
    _name_in_mixture: str | None = None
    _subset: tuple[str, Any] | None = None
    _where: str | None = None
    _exclude: NDArray[np.uint64] | None = None
    _transforms: Transforms | None = None
    _in_place: InPlace | None = None
    _joined: Sequence["Stream"] = ()
    _join_key: str | None = None
    _temporary: str | None = None

    def __init__(
        self,
        *,
        remote: Remotes | None = None,
        local: Path | None = None,
        split: str | None = None,
        proportion: float | None = None,
        repeat: float | None = None,
        choose: int | None = None,
        download_retry: int | None = None,
        download_timeout: float | None = None,
        validate_hash: str | None = None,
        keep_zip: bool | None = None,
        storage_options: Mapping[str, Any] | None = None,
        name: str | None = None,
        subset: Subset | None = None,
        where: str | None = None,
        exclude: Iterable[int] | None = None,
        transforms: Transforms | None = None,
        format: str | None = None,
        format_options: Mapping[str, Any] | None = None,
        index: Path | None = None,
        join: Sequence["Stream"] | None = None,
        on: str | None = None,
    ) -> None:
        self._name_in_mixture = name
        self._subset = describe(subset)
        self._where = where
        self._exclude = None if exclude is None else as_ids(list(exclude), "exclude")
        self._transforms = transforms
        self._in_place = InPlace.of(format, format_options, index)
        self._joined = [join] if isinstance(join, Stream) else list(join or [])
        self._join_key = on
        if not all(isinstance(stream, Stream) for stream in self._joined):
            raise TypeError("`join` takes a list of streams, such as `[Stream(local=...)]`")
        if any(stream._has_batch_options() for stream in self._joined):
            raise ValueError(
                "give `where`, `exclude` and `transforms` to the stream with the `join`"
            )
        weights = {"proportion": proportion, "repeat": repeat, "choose": choose}
        self._weight = {kind: weight for kind, weight in weights.items() if weight is not None}
        if len(self._weight) > 1:
            raise ValueError("At most one of `proportion`, `repeat`, and `choose` may be given")
        for kind, number in {**self._weight, "download_retry": download_retry or 0}.items():
            if number < 0:
                raise ValueError(f"`{kind}` must be non-negative, but is {number}")
        if download_timeout is not None and download_timeout <= 0:
            raise ValueError(f"`download_timeout` must be positive, but is {download_timeout}")
        vars(self).update(self._weight)
        self._derived: dict[str, float] = {}

        self.remote = one_place(remote, self._in_place) if remote else None
        self.split = split or ""
        self._has_local = bool(local)
        self.local = os.fspath(local) if local else self._get_temporary_directory()
        self.download_retry = download_retry
        self.download_timeout = download_timeout
        self.validate_hash = validate_hash
        self.keep_zip = keep_zip
        self.storage_options = storage_options

    def __setattr__(self, name: str, value: Any) -> None:
        readers = list(_READERS.get(id(self), {}).values())
        is_weight = name in WEIGHTS and value is not None
        if readers and is_weight and not 0 <= value < float("inf"):
            raise ValueError(f"`{name}` must be non-negative and finite, but is {value}")
        is_news = is_weight or (name in _ACCESS and getattr(self, name, None) != value)
        super().__setattr__(name, value)
        for dataset in readers if is_news else []:
            dataset._stream_changed(self, name, value)

    def _has_batch_options(self) -> bool:
        return self._where is not None or self._exclude is not None or bool(self._transforms)

    def _watch(self, dataset: "_Watcher") -> None:
        """Tells the data set whenever one of this stream's settings is changed."""
        if id(self) not in _READERS:
            _READERS[id(self)] = weakref.WeakValueDictionary()
            weakref.finalize(self, _READERS.pop, id(self))
        _READERS[id(self)][id(dataset)] = dataset

    def _get_temporary_directory(self) -> str:
        """Upstream's choice of folder, so that either library finds the other's cache."""
        if not self.remote:
            return os.path.join(tempfile.gettempdir(), "", self.split)
        name = hashlib.blake2s(self.remote.encode(), digest_size=16).hexdigest()
        self._temporary = os.path.join(tempfile.gettempdir(), name)
        with suppress(FileNotFoundError):
            # Another user's cache is closed to us, and could hold anything.
            if os.lstat(self._temporary).st_uid != os.geteuid():
                self._temporary += f"-{os.geteuid()}"
        return os.path.join(self._temporary, self.split)

    def _cache(self) -> str:
        """`local`, which no other user can enter if it was our choice."""
        if self._temporary and os.fspath(self.local).startswith(self._temporary):
            _native.make_private(self._temporary)
        return self.local

    def apply_default(self, default: dict[str, Any]) -> None:
        """Takes the data set's value for each option that this stream leaves open."""
        if not (self.remote or self._has_local):
            raise ValueError("`remote` and/or `local` path must be provided")
        self.split = self.split or default["split"] or ""
        for name in ["download_retry", "download_timeout", "validate_hash", "keep_zip"]:
            if getattr(self, name) is None:
                setattr(self, name, default[name])
        if self.storage_options is None and _native.scheme_of(self.remote or ""):
            self.storage_options = default.get("storage_options")
        for stream in self._joined:
            stream.apply_default(default)

    def get_shards(self, world: World | None, allow_unsafe_types: bool) -> list[Reader]:
        """A reader for each shard in the index, which is fetched if need be."""
        if _has_own_formats() and not self._in_place:
            with open(self._download_file(get_index_basename()), "rb") as file:
                return readers_of(file.read(), self.local, self.split)
        opened = self._open_alone(allow_unsafe_types)
        return self._readers_of(opened.indexes()[0], opened.folders()[0])

    def _readers_of(self, index: bytes, folder: str) -> list[Reader]:
        """`folder` is where Rust keeps the shards."""
        if self._in_place:
            return readers_of(index, folder, None)
        return readers_of(index, self.local, self.split)

    def get_index_size(self) -> int:
        """The bytes of the index on disk."""
        return os.path.getsize(self._path(get_index_basename()))

    def prepare_shard(self, shard: Reader) -> int:
        """Puts a shard's uncompressed files into the cache, and gives the bytes that this added."""
        return sum(
            self._prepare_shard_part(raw, zip, shard.compression) for raw, zip in shard.file_pairs
        )

    def _prepare_shard_part(
        self, raw_info: FileInfo, zip_info: FileInfo | None = None, compression: str | None = None
    ) -> int:
        """The same for one of a shard's files."""
        raw_path = self._path(raw_info.basename)
        if os.path.exists(raw_path):
            return 0
        stored = self._download_file((zip_info or raw_info).basename)
        if zip_info:
            self._decompress_shard_part(zip_info, stored, raw_path, compression)
        return raw_info.bytes

    def _decompress_shard_part(
        self, zip_info: FileInfo, zip_filename: str, raw_filename: str, compression: str | None
    ) -> None:
        """Makes a raw file from a compressed one, and removes that unless it is the only copy."""
        with open(zip_filename, "rb") as file:
            data = file.read()
        if self.validate_hash and get_hash(self.validate_hash, data) != zip_info.hashes.get(
            self.validate_hash
        ):
            raise ValueError(f"Checksum failure: {_native.printable(zip_filename)}")
        _native.write_whole(raw_filename, decompress(compression, data))
        if self._has_other_remote():
            os.remove(zip_filename)

    @property
    def safe_keep_zip(self) -> bool:
        """Whether compressed files stay: if they are asked to, or are the only copy."""
        return bool(vars(self).get("safe_keep_zip", self.keep_zip or not self._has_other_remote()))

    @safe_keep_zip.setter
    def safe_keep_zip(self, keeps: bool) -> None:
        vars(self)["safe_keep_zip"] = keeps

    def _has_other_remote(self) -> bool:
        return bool(self.remote and not _native.is_same_folder(self.remote, self.local))

    def set_up_local(self, shards: list[Reader], cache_usage_per_shard: NDArray[np.int64]) -> None:
        """Fills in the bytes that each shard has on disk."""
        walked = os.walk(os.path.join(self.local, self.split))
        listing = {os.path.join(folder, name) for folder, _, names in walked for name in names}
        cache_usage_per_shard[:] = [
            shard.set_up_local(listing, self.safe_keep_zip) for shard in shards
        ]

    def _download_file(self, from_basename: str, to_basename: str | None = None) -> str:
        """Copies one of the remote's files into the cache, and gives its path."""
        path, remote = self._path(to_basename or from_basename), self._remote()
        if not os.path.exists(path):
            if remote is None:
                raise FileNotFoundError(
                    f"No `remote` provided, and there is no {_native.printable(path)}"
                )
            _native.Store(remote).download(from_basename, path)
        return path

    def _path(self, name: str) -> str:
        return os.path.join(self._cache(), self.split, name)

    def _remote(self) -> Remote | None:
        if self._in_place:
            url = located(self.remote or self.local)
        elif self.remote:
            url = _native.join_location(self.remote, self.split)
        else:
            return None
        timeout = self.download_timeout or DEFAULT_TIMEOUT
        return remote_for_reading(url, self._retries(), timeout, self.storage_options)

    def _retries(self) -> int:
        return 2 if self.download_retry is None else self.download_retry

    def _open_alone(self, allow_unsafe_types: bool) -> _native.Dataset:
        unweighted = dict.fromkeys(WEIGHTS)
        given: defaultdict[str, Any] = defaultdict(type(None))
        given |= {"shuffle_seed": 0, "allow_unsafe_types": allow_unsafe_types}
        return _native.Dataset([self._describe(None, allow_unsafe_types) | unweighted], given)

    def _own_shards(self, allow_unsafe_types: bool) -> list[Reader] | None:
        """The readers that a subclass chooses or prepares, if it does either."""
        is_own = (
            is_overridden(self, Stream, "get_shards")
            or self._prepares_shards()
            or (_has_own_formats() and not self._in_place)
        )
        sets_up = is_overridden(self, Stream, "set_up_local")
        if not (is_own or sets_up):
            return None
        shards = self.get_shards(World.detect(), allow_unsafe_types)
        if sets_up or any(is_overridden(shard, Reader, "set_up_local") for shard in shards):
            self.set_up_local(shards, np.zeros(len(shards), np.int64))
        return shards if is_own else None

    def _prepares_shards(self) -> bool:
        hooks = ["prepare_shard", "_prepare_shard_part", "_decompress_shard_part"]
        return any(is_overridden(self, Stream, hook) for hook in hooks)

    def _describe(self, shards: list[Reader] | None, allow_unsafe_types: bool) -> dict[str, Any]:
        """The stream, as Rust takes it."""
        # A stream may serve a second data set, and what the first one derived is not its weight.
        weights: dict[str, Any] = {name: getattr(self, name, None) for name in WEIGHTS}
        changed = {name: w for name, w in weights.items() if w != self._derived.get(name)}
        self._weight = changed or self._weight
        if len(self._weight) > 1:
            raise ValueError("At most one of `proportion`, `repeat`, and `choose` may be given")
        choose = self._weight.get("choose")
        return self._describe_access(shards) | {
            "name": self._name_in_mixture,
            "subset": self._subset,
            "where": self._where,
            "exclude": self._exclude,
            "proportion": self._weight.get("proportion"),
            "repeat": self._weight.get("repeat"),
            "choose": None if choose is None else int(choose),
            "join": [
                stream._describe(stream._own_shards(allow_unsafe_types), allow_unsafe_types)
                for stream in self._joined
            ],
            "on": self._join_key,
        }

    def _describe_access(self, shards: list[Reader] | None) -> dict[str, Any]:
        remote, entries = self._through_overrides(shards)
        return {
            "local": os.path.abspath(self._cache() if self._in_place else self._path("")),
            "in_place": self._in_place and self._in_place.describe(self.split),
            "remote": remote,
            "decompressor": self._decompressor(shards),
            "index": None
            if shards is None
            else json.dumps({"shards": entries, "version": 2}, default=int),
            "download_retry": self._retries(),
            "download_timeout": self.download_timeout or DEFAULT_TIMEOUT,
            "validate_hash": self.validate_hash,
            "keep_zip": self.keep_zip,
        }

    def _decompressor(self, shards: list[Reader] | None) -> Remote | None:
        """What Rust asks for raw files, if a subclass only decompresses data that is in `local`."""
        fetching = ["_download_file", "prepare_shard", "_prepare_shard_part"]
        if (
            self._in_place
            or self._has_other_remote()
            or any(is_overridden(self, Stream, hook) for hook in fetching)
            or not is_overridden(self, Stream, "_decompress_shard_part")
        ):
            return None
        zips = {
            raw.basename: (zip, shard.compression)
            for shard in shards or []
            for raw, zip in shard.file_pairs
            if zip
        }
        return Remote(self._path(""), retries=0, custom=partial(_Decompressing, self, zips))

    def _through_overrides(self, shards: list[Reader] | None) -> tuple[Remote | None, list[Any]]:
        """The remote and the index's entries, such that Rust's fetches call the overrides."""
        remote, entries = self._remote(), [shard.to_json() for shard in shards or []]
        prepared = shards if self._prepares_shards() else None
        if self._decompressor(shards) or not (
            prepared or is_overridden(self, Stream, "_download_file")
        ):
            return remote, entries
        if remote is None or _native.is_same_folder(remote.url, self._path("")):
            raise NotImplementedError(
                f"{type(self)} fetches in its own way, so it needs a `remote`"
            )
        if prepared:
            # Decompressing is then the subclass's job.
            unzipped = dict.fromkeys(["compression", "zip_data", "zip_meta"])
            entries = [entry | unzipped for entry in entries]
        by_name = {raw.basename: shard for shard in prepared or [] for raw, _ in shard.file_pairs}
        return replace(remote, custom=partial(_ThroughStream, self, by_name)), entries

    def _take_share(self, samples: int, choose: int, proportion: float) -> None:
        repeat = choose / samples if samples else 1.0
        self._derived = {"proportion": proportion, "repeat": repeat, "choose": choose}
        vars(self).update(self._derived)


def _has_own_formats() -> bool:
    """Whether a program has registered a reader of its own."""
    return any(kind not in BUILT_IN_READERS for kind in READERS.values())


class _ThroughStream(ReadOnlyClient):
    def __init__(self, stream: Stream, prepared: Mapping[str, Reader], _: Remote) -> None:
        self._stream, self._prepared = stream, prepared

    def get(self, name: str, local: str) -> None:
        if name not in self._prepared:
            _move(self._stream._download_file(name, local), local)
            return
        # The subclass writes into the cache, and would take a file that is there for its own.
        path = self._stream._path(name)
        with _set_aside(path):
            self._stream.prepare_shard(self._prepared[name])
            _move(path, local)


class _Decompressing(ReadOnlyClient):
    def __init__(
        self, stream: Stream, zips: Mapping[str, tuple[FileInfo, str | None]], _: Remote
    ) -> None:
        self._stream, self._zips = stream, zips

    def get(self, name: str, local: str) -> None:
        zip_info, compression = self._zips[name]
        zip_path = self._stream._path(zip_info.basename)
        self._stream._decompress_shard_part(zip_info, zip_path, local, compression)


def _move(path: str, local: str) -> None:
    """Takes a file out of the cache again, to come back once Rust has checked it."""
    if not (os.path.exists(local) and os.path.samefile(path, local)):
        shutil.move(path, local)


@contextmanager
def _set_aside(path: str) -> Iterator[None]:
    """Hides a file for a while, if it is there. It may be the only copy."""
    aside = f"{path}.mds-kept"
    with suppress(FileNotFoundError):
        os.rename(path, aside)
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            os.rename(aside, path)


#: Classes for `StreamingDataset`'s `stream_name`.
streams_registry: TypedRegistry[type[Stream]] = create_registry(
    "streaming", "streams_registry", generic_type=type[Stream], entry_points=True
)

# Upstream shares this registry if it is in the process, and must keep its own class.
if "stream" not in streams_registry:
    streams_registry.register("stream", func=Stream)


def stream_class(name: str) -> type[Stream]:
    """The registered class of this name."""
    if name != "stream":
        found: type[Stream] = streams_registry.get(name)
        return found
    found = streams_registry.get(name) if name in streams_registry else Stream
    return found if isinstance(found, type) and issubclass(found, Stream) else Stream

"""One shard on disk, as an object. Data sets don't read through these, unless one is a user's."""

import json
import os
from collections.abc import Container, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar

from mds_streaming import _native
from mds_streaming.dataset.array import Array
from mds_streaming.formats import xsv_encodings  # noqa: F401, it gives Rust the text codecs
from mds_streaming.formats.encodings import is_mds_encoding_safe
from mds_streaming.formats.sizes import bytes_to_int

if TYPE_CHECKING:
    from typing_extensions import Self

_FILES = ("raw_data", "raw_meta", "zip_data", "zip_meta")


@dataclass
class FileInfo:
    """One file of a shard: its path below the index, its size, and its digests by algorithm."""

    basename: str
    bytes: int
    hashes: dict[str, str]


class Reader(Array):
    """A shard's entry in the index, as attributes, and the samples in its uncompressed files."""

    format: ClassVar[str]
    #: The keys of an entry in this format, in the order of the constructor's arguments.
    _keys: ClassVar[tuple[str, ...]] = ("compression", "hashes", "samples", "size_limit")

    compression: str | None
    hashes: list[str]
    raw_data: FileInfo
    samples: int
    size_limit: int | None
    zip_data: FileInfo | None

    def __init__(self, dirname: str, split: str | None, *args: Any, **kwargs: Any) -> None:
        given = dict(zip(self._keys, args, strict=False), **kwargs)
        if len(args) + len(kwargs) != len(self._keys) or set(given) != set(self._keys):
            raise TypeError(f"{type(self).__name__} takes dirname, split, {', '.join(self._keys)}")
        self.dirname, self.split = dirname, split or ""
        vars(self).update(given)
        self.size_limit = given["size_limit"] and bytes_to_int(given["size_limit"])
        kinds = [kind for kind in ("meta", "data") if f"raw_{kind}" in given]
        #: Each file, and its compressed form.
        self.file_pairs: list[tuple[FileInfo, FileInfo | None]] = [
            (given[f"raw_{kind}"], given[f"zip_{kind}"]) for kind in kinds
        ]

    @classmethod
    def from_json(cls, dirname: str, split: str | None, obj: Mapping[str, Any]) -> "Self":
        """The reader for one entry of the index in `dirname/split`."""
        if obj["version"] != 2:
            raise ValueError(f"Unsupported streaming data version: {obj['version']}")
        if obj["format"] != getattr(cls, "format", obj["format"]):
            raise ValueError(f"Unsupported data format: {obj['format']}, for {cls.__name__}")
        files = {key: obj[key] and FileInfo(**obj[key]) for key in _FILES if key in cls._keys}
        return cls(dirname, split, **{key: obj[key] for key in cls._keys} | files)

    def to_json(self) -> dict[str, Any]:
        """The shard's entry in an index."""
        entry = {key: getattr(self, key) for key in self._keys}
        files = {key: asdict(entry[key]) for key in _FILES if entry.get(key)}
        return {"version": 2, **entry, **files, **self._format_keys()}

    def _format_keys(self) -> dict[str, Any]:
        if isinstance(self, tuple(BUILT_IN_READERS)):
            return {"format": self.format}
        # Rust fetches and caches such a shard, and leaves its reading to this class.
        columns = {name: [] for name in ["column_encodings", "column_names"]}  # type: ignore[var-annotated]
        return {"format": "foreign-split" if "raw_meta" in self._keys else "foreign", **columns}

    def set_up_local(self, listing: Container[str], safe_keep_zip: bool) -> int:
        """The bytes that the shard has on disk, given the paths that are there. A form of it counts
        only if it is whole. Nothing is removed, since opening a data set sees to that."""
        forms = [self._paths(form) for form in (0, 1)]
        return sum(sum(form.values()) for form in forms if all(path in listing for path in form))

    def evict(self) -> int:
        """Removes the shard's files, and gives their bytes."""
        present = {
            path: size
            for form in (0, 1)
            for path, size in self._paths(form).items()
            if os.path.exists(path)
        }
        for path in present:
            os.remove(path)
        return sum(present.values())

    def _paths(self, form: int) -> dict[str, int]:
        """The raw files (0) or the compressed ones (1), with their bytes."""
        files = (pair[form] for pair in self.file_pairs)
        return {
            os.path.join(self.dirname, self.split, file.basename): file.bytes
            for file in files
            if file
        }

    def validate(self, allow_unsafe_types: bool) -> None:
        """Raises if reading a column could run code, unless that is allowed."""

    @property
    def size(self) -> int:
        return self.samples

    def __len__(self) -> int:
        return self.samples

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def get_item(self, idx: int, /) -> Any:
        return self.decode_sample(self.get_sample_data(idx))

    def get_sample_data(self, idx: int) -> bytes:
        """One sample, as it is stored."""
        if idx < 0:
            raise IndexError(f"Relative sample index {idx} is not present")
        return _opened(self, os.getpid()).sample_data(idx)

    def decode_sample(self, data: bytes) -> Any:
        """The values in a stored sample."""
        if not _decoder(self).is_current():
            _decoder.cache_clear()
        return _decoder(self).decode(bytes(data))

    def get_raw_size(self) -> int:
        """The bytes of the uncompressed files."""
        return sum(raw.bytes for raw, _ in self.file_pairs)

    def get_zip_size(self) -> int | None:
        """The bytes of the compressed files, if there are any."""
        return sum(zip.bytes for _, zip in self.file_pairs if zip) if self.zip_data else None

    def get_max_size(self) -> int:
        """The bytes of both forms."""
        return self.get_raw_size() + (self.get_zip_size() or 0)

    def get_persistent_size(self, keep_zip: bool) -> int:
        """The bytes that stay in a cache."""
        return self.get_max_size() if keep_zip else self.get_raw_size()


# Kept outside the readers, so that they can be pickled, and only a bounded number is mapped.
@lru_cache(maxsize=1024)
def _opened(reader: Reader, process: int) -> _native.Shard:
    entry = json.dumps(reader.to_json(), default=int)
    return _native.Shard(os.path.join(reader.dirname, reader.split), entry)


@lru_cache(maxsize=1024)
def _decoder(reader: Reader) -> _native.SampleDecoder:
    return _opened(reader, os.getpid()).decoder()


def _keys(*own: str) -> tuple[str, ...]:
    common = ("compression", "hashes", "raw_data", "samples", "size_limit", "zip_data")
    return tuple(sorted(common + own))


_TEXT = ("newline", "raw_meta", "zip_meta")


class JointReader(Reader):
    """A shard of one file. A new format overrides `get_sample_data` and `decode_sample`."""

    _keys = _keys()


class SplitReader(Reader):
    """A shard of two files: its samples, and where they are."""

    _keys = _keys("raw_meta", "zip_meta")
    raw_meta: FileInfo
    zip_meta: FileInfo | None


class MDSReader(JointReader):
    """A shard of the binary format."""

    format, _keys = "mds", _keys("column_encodings", "column_names", "column_sizes")
    column_encodings: list[str]
    column_names: list[str]
    column_sizes: list[int | None]

    def validate(self, allow_unsafe_types: bool) -> None:
        # Not its truth, which `"no"` has too.
        is_allowed = allow_unsafe_types in [True]
        for name, encoding in zip(self.column_names, self.column_encodings, strict=True):
            if not (is_allowed or is_mds_encoding_safe(encoding)):
                raise ValueError(
                    f"Column {name!r} contains an unsafe type, {encoding}, which can run any "
                    "code. If you trust the data, set `allow_unsafe_types=True`"
                )


class JSONReader(SplitReader):
    """A shard with a JSON object on each line."""

    format, _keys = "json", _keys("columns", *_TEXT)
    columns: dict[str, str]


class XSVReader(SplitReader):
    """A shard with a separator between its values."""

    format, _keys = "xsv", _keys("column_encodings", "column_names", "separator", *_TEXT)
    column_encodings: list[str]
    column_names: list[str]
    separator: str


class CSVReader(XSVReader):
    """A shard with commas between its values."""

    format, separator, _keys = "csv", ",", _keys("column_encodings", "column_names", *_TEXT)


class TSVReader(XSVReader):
    """A shard with tabs between its values."""

    format, separator, _keys = "tsv", "\t", CSVReader._keys


BUILT_IN_READERS: list[type[Reader]] = [CSVReader, JSONReader, MDSReader, TSVReader, XSVReader]

#: The class for each format. A program may add its own.
READERS = {kind.format: kind for kind in BUILT_IN_READERS}


def reader_from_json(dirname: str, split: str | None, obj: Mapping[str, Any]) -> Reader:
    """The reader for one entry of the index in `dirname/split`."""
    if obj["format"] not in READERS:
        raise ValueError(f"Unsupported data format: {obj['format']!r}")
    return READERS[obj["format"]].from_json(dirname, split, obj)


def readers_of(index: bytes, dirname: str, split: str | None) -> list[Reader]:
    """The readers for all entries of an index."""
    return [reader_from_json(dirname, split, entry) for entry in json.loads(index)["shards"]]


def get_index_basename() -> str:
    """The index's file name."""
    return "index.json"

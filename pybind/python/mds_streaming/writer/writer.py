"""Writing data sets."""

import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from types import TracebackType
from typing import TYPE_CHECKING, Any

from mds_streaming import _native
from mds_streaming._overrides import refuse_overrides
from mds_streaming.formats.encodings import codec_for, get_mds_encodings, replaced_encodings
from mds_streaming.formats.sizes import bytes_to_int
from mds_streaming.storage.upload import Out, remote_for_writing, split_out

if TYPE_CHECKING:
    from typing_extensions import Self


def refuse_unknown_arguments(arguments: Mapping[str, Any]) -> None:
    unknown = sorted(set(arguments) - {"exist_ok", "max_workers", "progress_bar", "retry"})
    if unknown:
        raise ValueError(f"Invalid Writer argument(s): {unknown}")


class Writer(ABC):
    """Writes samples into shards, and then an index. After any failure there is no index.

    Args:
        columns: Each column's encoding, by name.
        out: A folder, a URL, or a pair of a folder and a remote to which its files are uploaded.
        keep_local: Whether files stay in the folder once they are at the remote.
        compression: `br`, `bz2`, `gz`, `snappy` or `zstd`, with a level as in `zstd:7`.
        hashes: The hashes to record for each file, sorted by name. Unless they are given, the index
            gets `xxh3_64`. `[]` gives upstream's very index.
        size_limit: The most bytes in a shard before compression, such as `"64mb"`. With `None`,
            a shard ends only at the format's limit of 4 GiB.
        storage_options: Settings for the remote's store, such as `endpoint_url` or `profile`.
        jpeg_tiles: Whether JPEGs get restart markers, so that crops of them decode faster. Their
            pixels stay the same.
        seekable: Whether zstd shards are written in frames, so that single samples can be fetched.
        **kwargs: `max_workers`, the shards that are compressed and stored at once; `exist_ok`,
            to delete the folder's contents and replace a data set at the URL, which are otherwise
            refused; `retry` and `progress_bar`, for uploads.
    """

    format: str

    def __init__(
        self,
        *,
        columns: Mapping[str, str],
        out: Out,
        keep_local: bool = False,
        compression: str | None = None,
        hashes: Sequence[str] | None = None,
        size_limit: int | str | None = 1 << 26,
        storage_options: Mapping[str, Any] | None = None,
        jpeg_tiles: bool = False,
        seekable: bool = False,
        **kwargs: Any,
    ) -> None:
        refuse_unknown_arguments(kwargs)
        self.columns = columns
        self.column_names = sorted(columns)
        self.column_encodings = [columns[name] for name in self.column_names]
        self.column_sizes = [self._check_column(name, columns[name]) for name in self.column_names]
        self.keep_local = keep_local
        self.jpeg_tiles = jpeg_tiles
        self.seekable = seekable
        self.compression = compression or None
        self.hashes = list(hashes or [])
        if self.hashes != sorted(self.hashes):
            raise ValueError(f"Hashes must be unique and in sorted order, but are {hashes}")
        self.size_limit = bytes_to_int(size_limit) if size_limit else None
        local, self.remote = split_out(out)
        if storage_options and not self.remote:
            raise ValueError("`storage_options` are given, but `out` has no remote")
        retries = kwargs.get("retry", 2)
        remote = self.remote and remote_for_writing(self.remote, retries, storage_options)
        self._shown_shards = 0 if remote and kwargs.get("progress_bar") else None
        refuse_overrides(self, ["encode_joint_shard", "encode_split_shard", "_write_index"])
        lines = {name: getattr(self, name, None) for name in ["format", "newline", "separator"]}
        places = {"local": local, "remote": remote, "exist_ok": kwargs.get("exist_ok")}
        options = {**vars(self), **lines, **places, "max_workers": kwargs.get("max_workers")}
        options["hashes"] = None if hashes is None else self.hashes
        layout = zip(self.column_names, self.column_encodings, self.column_sizes, strict=True)
        self._writer = _native.Writer(list(layout), options)
        self.local = local or str(self._writer.local)
        self._encodes_itself = type(self).encode_sample is not _ENCODE_MDS
        self._is_finished = False

    @abstractmethod
    def _check_column(self, name: str, encoding: str) -> int | None:
        """The size of the column's values, if they all have one."""

    @abstractmethod
    def encode_sample(self, sample: Mapping[str, Any]) -> bytes:
        """A sample's bytes. A subclass may override this."""

    @property
    def shards(self) -> list[dict[str, Any]]:
        """The index's entries for the shards that are stored. After `finish`, that is all."""
        shards: list[dict[str, Any]] = json.loads(self._writer.index_json())["shards"]
        return shards

    def get_config(self) -> dict[str, Any]:
        """The settings that each shard records."""
        config: dict[str, Any] = json.loads(self._writer.settings_json())
        return config

    def write(self, sample: Mapping[str, Any]) -> None:
        """Adds a sample. If one of its values is refused, the writer can go on without it."""
        if type(sample) is not dict and hasattr(sample, "num_rows") and hasattr(sample, "schema"):
            return self.write_arrow(sample)
        if self._encodes_itself:
            self._writer.write_encoded(self.encode_sample(sample))
        else:
            self._writer.write(sample)
        if self._shown_shards is not None:
            self._show_progress(end="")

    def write_arrow(self, data: Any) -> None:
        """Adds a sample for each row of an Arrow batch, table or reader, from any library.

        Rust encodes the rows, unless a codec of Python's or an overridden method needs them.
        """
        families = {encoding.split(":")[0] for encoding in self.column_encodings}
        if any(encoding.startswith("ndarray:bfloat16") for encoding in self.column_encodings):
            raise TypeError("Arrow has no bfloat16: `write` each sample, with torch's tensors")
        is_native = families <= _FROM_ARROW and families.isdisjoint(replaced_encodings())
        if is_native and not self._encodes_itself and type(self).write is Writer.write:
            self._writer.write_arrow(data)
        else:
            for sample in _rows_of(data, self.columns):
                self.write(sample)
        if self._shown_shards is not None:
            self._show_progress(end="")

    def flush_shard(self) -> None:
        """Ends the current shard early, unless it is empty."""
        self._writer.end_shard()

    def _reset_cache(self) -> None:  # noqa: B027
        """Programs call this after `flush_shard`, which here has done it all."""

    def _show_progress(self, end: str) -> None:
        if self._shown_shards == self._writer.stored_shards() and not end:
            return
        self._shown_shards, size = self._writer.stored_shards(), self._writer.stored_bytes()
        line = f"\rUploaded {self._shown_shards:,} shards ({size / 1e6:,.1f} MB)"
        print(line, end=end, file=sys.stderr, flush=True)

    def finish(self) -> None:
        """Waits until every shard is stored, and then writes the index."""
        if not self._is_finished:
            self._writer.finish()
            self._is_finished = True
            if self._shown_shards is not None:
                self._show_progress(end="\n")

    def __enter__(self) -> "Self":
        return self

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if exc_type is None:
            self.finish()
        else:
            self._writer.abort()


class MDSWriter(Writer):
    """Writes the binary format, which is the one to choose. `Writer` describes the arguments."""

    format = "mds"

    @staticmethod
    def columns_for(data: Any) -> dict[str, str]:
        """The encodings that keep an Arrow batch's or table's values, as `mds convert` has them."""
        return dict(_native.infer_columns(data))

    def _check_column(self, name: str, encoding: str) -> int | None:
        try:
            if encoding.split(":")[:2] == ["ndarray", "bfloat16"]:
                # It is stored as `bytes`, but its shape is checked as any other array's.
                codec_for(encoding.replace("bfloat16", "float16"))
                return None
            return codec_for(encoding).size
        except ValueError as error:
            known = ", ".join(sorted(get_mds_encodings()))
            raise TypeError(
                f"column {name!r} with encoding {encoding!r} is unsupported ({error}): use {known}"
            ) from None

    def encode_sample(self, sample: Mapping[str, Any]) -> bytes:
        return self._writer.encode(sample)


_ENCODE_MDS = MDSWriter.encode_sample
_FROM_ARROW = {
    *("bytes", "str", "int", "json", "ndarray", "jpeg", "png"),
    *("str_decimal", "str_float", "str_int"),
    *(f"{kind}{bits}" for kind in ["uint", "int", "float"] for bits in [8, 16, 32, 64]),
}


def _rows_of(data: Any, columns: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    arrays = {
        name: encoding.split(":")[1:2]
        for name, encoding in columns.items()
        if encoding.startswith("ndarray")
    }
    numpy = import_module("numpy")
    for batch in import_module("pyarrow").RecordBatchReader.from_stream(data):
        for row in batch.to_pylist():
            yield row | {name: numpy.array(row[name], *dtype) for name, dtype in arrays.items()}

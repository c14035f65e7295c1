"""Writing data sets."""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any

from mds_streaming import _native
from mds_streaming.encodings import codec_for, get_mds_encodings
from mds_streaming.sizes import bytes_to_int

if TYPE_CHECKING:
    from typing_extensions import Self

Path = str | os.PathLike[str]


class MDSWriter:
    """Writes samples into shards, and then an index. After any failure there is no index.

    Args:
        columns: Each column's encoding, by name.
        out: A folder, or a pair of a folder and a remote to which its files are copied.
        keep_local: Whether files stay in the folder once they are at the remote.
        compression: `br`, `bz2`, `gz`, `snappy` or `zstd`, with a level as in `zstd:7`.
        hashes: The hashes to record for each file, sorted by name.
        size_limit: The most bytes in a shard before compression, such as `"64mb"`. With `None`,
            a shard ends only at the format's limit of 4 GiB.
        **kwargs: `max_workers`, the shards that are compressed and stored at once; `exist_ok`,
            to delete the folder's contents first; `retry` and `progress_bar`, for uploads.
    """

    format = "mds"

    def __init__(
        self,
        *,
        columns: Mapping[str, str],
        out: Path | tuple[Path, Path],
        keep_local: bool = False,
        compression: str | None = None,
        hashes: Sequence[str] | None = None,
        size_limit: int | str | None = 1 << 26,
        **kwargs: Any,
    ) -> None:
        unknown = sorted(set(kwargs) - {"exist_ok", "max_workers", "progress_bar", "retry"})
        if unknown:
            raise ValueError(f"Invalid Writer argument(s): {unknown}")
        self.columns = columns
        self.column_names = sorted(columns)
        self.column_encodings = [columns[name] for name in self.column_names]
        self.column_sizes = [_size_of(name, columns[name]) for name in self.column_names]
        self.keep_local = keep_local
        self.compression = compression or None
        self.hashes = list(hashes or [])
        if self.hashes != sorted(self.hashes):
            raise ValueError(f"Hashes must be unique and in sorted order, but are {hashes}")
        self.size_limit = bytes_to_int(size_limit) if size_limit else None
        local, self.remote = _split_out(out)
        if self.remote and (kwargs.get("progress_bar") or "retry" in kwargs):
            raise NotImplementedError("`progress_bar` and `retry` are not built yet for a remote")

        def clear_folder() -> None:
            if kwargs.get("exist_ok") and local and os.path.exists(local):
                shutil.rmtree(local)

        options = {**vars(self), "local": local, "max_workers": kwargs.get("max_workers")}
        layout = zip(self.column_names, self.column_encodings, self.column_sizes, strict=True)
        self._writer = _native.Writer(list(layout), options, clear_folder)
        self.local = local or str(self._writer.local)
        self._encodes_itself = type(self).encode_sample is not _ENCODE_SAMPLE
        self._is_finished = False

    @property
    def shards(self) -> list[dict[str, Any]]:
        """The index's entries for the shards that are stored. After `finish`, that is all."""
        shards: list[dict[str, Any]] = json.loads(self._writer.index_json())["shards"]
        return shards

    def get_config(self) -> dict[str, Any]:
        """The settings that each shard records."""
        config: dict[str, Any] = json.loads(self._writer.settings_json())
        return config

    def encode_sample(self, sample: Mapping[str, Any]) -> bytes:
        """A sample's bytes. A subclass may override this."""
        return self._writer.encode(sample)

    def write(self, sample: Mapping[str, Any]) -> None:
        """Adds a sample. If one of its values is refused, the writer can go on without it."""
        if self._encodes_itself:
            self._writer.write_encoded(self.encode_sample(sample))
        else:
            self._writer.write(sample)

    def finish(self) -> None:
        """Waits until every shard is stored, and then writes the index."""
        if not self._is_finished:
            self._writer.finish()
            self._is_finished = True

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


_ENCODE_SAMPLE = MDSWriter.encode_sample


def _size_of(name: str, encoding: str) -> int | None:
    try:
        return codec_for(encoding).size
    except ValueError as error:
        known = ", ".join(sorted(get_mds_encodings()))
        raise TypeError(
            f"column {name!r} with encoding {encoding!r} is unsupported ({error}): use {known}"
        ) from None


def _split_out(out: Path | Sequence[Path]) -> tuple[str | None, str | None]:
    """The local folder and the remote, either of which may be absent."""
    if isinstance(out, (str, os.PathLike)):
        place = os.fspath(out)
        return (None, place) if _native.is_url(place) else (place, None)
    if len(out) != 2:
        raise ValueError(f"Invalid `out` argument: give one place, or (local, remote), not {out}")
    return os.fspath(out[0]), os.fspath(out[1]) if out[1] else None

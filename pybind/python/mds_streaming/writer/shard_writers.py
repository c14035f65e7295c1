"""Bases for writers of a format of your own, which encode whole shards in Python."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from mds_streaming import _native
from mds_streaming.formats.compression import compress, get_compression_extension
from mds_streaming.formats.hashing import get_hash
from mds_streaming.formats.shards import get_index_basename
from mds_streaming.formats.sizes import bytes_to_int
from mds_streaming.storage.upload import CloudUploader, Out, remote_for_writing, split_out
from mds_streaming.writer.text_writers import JSONWriter, XSVWriter
from mds_streaming.writer.writer import MDSWriter, Writer, refuse_unknown_arguments

if TYPE_CHECKING:
    from typing_extensions import Self


class _ShardWriter(ABC):
    """It takes the arguments of `Writer` but `columns`, and two that count towards `size_limit`.

    The samples of the shard that is being filled are in `new_samples`. Each shard is stored and
    uploaded before writing goes on. After any failure there is no index.
    """

    format = ""
    extra_bytes_per_shard = 0
    extra_bytes_per_sample = 0

    def __init__(
        self,
        *,
        out: Out,
        keep_local: bool = False,
        compression: str | None = None,
        hashes: Sequence[str] | None = None,
        size_limit: int | str | None = 1 << 26,
        extra_bytes_per_shard: int | None = None,
        extra_bytes_per_sample: int | None = None,
        **kwargs: Any,
    ) -> None:
        refuse_unknown_arguments(kwargs)
        self.keep_local = keep_local
        self.compression = compression or None
        self._extension = self.compression and get_compression_extension(self.compression)
        self.hashes = list(hashes or [])
        self._recorded_hashes = [_native.DEFAULT_HASH] if hashes is None else self.hashes
        # An unknown name is refused now, and not at the first shard.
        self._describe("", b"")
        self.size_limit = bytes_to_int(size_limit) if size_limit else None
        self.extra_bytes_per_shard = extra_bytes_per_shard or self.extra_bytes_per_shard
        self.extra_bytes_per_sample = extra_bytes_per_sample or self.extra_bytes_per_sample
        self.shards: list[dict[str, Any]] = []
        local, url = split_out(out)
        remote = url and remote_for_writing(url, kwargs.get("retry", 2))
        _native.clear_output({"local": local, "remote": remote, "exist_ok": kwargs.get("exist_ok")})
        self.cloud_writer = CloudUploader.get(
            out, keep_local, kwargs.get("progress_bar", False), kwargs.get("retry", 2)
        )
        self.local: str = self.cloud_writer.local
        self.remote: str | None = self.cloud_writer.remote
        self._has_lost_a_shard = False
        self._reset_cache()

    @abstractmethod
    def encode_sample(self, sample: Mapping[str, Any]) -> bytes:
        """One sample's bytes."""

    @abstractmethod
    def _encode_files(self) -> dict[str, bytes]:
        """The shard's `data`, and any `meta`."""

    def get_config(self) -> dict[str, Any]:
        """The settings that each shard records. A subclass may add its own."""
        names = ["format", "compression", "hashes", "size_limit"]
        return {"version": 2} | {name: getattr(self, name) for name in names}

    def write(self, sample: Mapping[str, Any]) -> None:
        """Adds a sample."""
        encoded = self.encode_sample(sample)
        size = len(encoded) + self.extra_bytes_per_sample
        if self.size_limit and self.new_shard_size + size > self.size_limit:
            self.flush_shard()
            self._reset_cache()
        self.new_samples.append(encoded)
        self.new_shard_size += size

    def _reset_cache(self) -> None:
        self.new_samples: list[bytes] = []
        self.new_shard_size = self.extra_bytes_per_shard

    def flush_shard(self) -> None:
        """Stores `new_samples` as a shard."""
        had_lost_a_shard, self._has_lost_a_shard = self._has_lost_a_shard, True
        entry: dict[str, Any] = {"samples": len(self.new_samples)}
        for part, data in self._encode_files().items():
            name = f"shard.{len(self.shards):05}.{self.format}" + (
                ".meta" if part == "meta" else ""
            )
            entry |= {f"raw_{part}": self._describe(name, data), f"zip_{part}": None}
            if self.compression:
                name, data = f"{name}.{self._extension}", compress(self.compression, data)
                entry[f"zip_{part}"] = self._describe(name, data)
            self._store(name, data)
        self.shards.append(entry | self.get_config())
        self._has_lost_a_shard = had_lost_a_shard

    def _describe(self, name: str, data: bytes) -> dict[str, Any]:
        hashes = {
            algorithm: get_hash(algorithm, data)
            for algorithm in self.hashes or self._recorded_hashes
        }
        return {"basename": name, "bytes": len(data), "hashes": hashes}

    def _store(self, name: str, data: bytes) -> None:
        _native.write_whole(os.path.join(self.local, name), data)
        self.cloud_writer.upload_file(name)

    def finish(self) -> None:
        """Stores the last shard, and then the index."""
        if self._has_lost_a_shard:
            place = _native.printable(self.local)
            raise RuntimeError(f"a shard of {place} couldn't be stored, so it gets no index")
        if self.new_samples:
            self.flush_shard()
            self._reset_cache()
        index = json.dumps({"shards": self.shards, "version": 2}, sort_keys=True)
        self._store(get_index_basename(), index.encode())

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.finish()


class JointWriter(_ShardWriter):
    """A shard is one file. Override `format`, `encode_sample` and `encode_joint_shard`."""

    @abstractmethod
    def encode_joint_shard(self) -> bytes:
        """The file that holds `new_samples`."""

    def _encode_files(self) -> dict[str, bytes]:
        return {"data": self.encode_joint_shard()}


class SplitWriter(_ShardWriter):
    """A shard is two files. Override `format`, `encode_sample` and `encode_split_shard`."""

    @abstractmethod
    def encode_split_shard(self) -> tuple[bytes, bytes]:
        """The file that holds `new_samples`, and the one that says where they are."""

    def _encode_files(self) -> dict[str, bytes]:
        data, meta = self.encode_split_shard()
        return {"data": data, "meta": meta}


# Rust writes the built-in formats, but `isinstance` answers as it does upstream.
Writer.register(_ShardWriter)  # type: ignore[type-abstract]
JointWriter.register(MDSWriter)
SplitWriter.register(JSONWriter)
SplitWriter.register(XSVWriter)

"""Compression of bytes in memory, by the names that writers take, such as `zstd:7`."""

from typing import ClassVar

from mds_streaming import _native

_LEVELS = dict(_native.compression_levels())


def get_compressions() -> set[str]:
    """All names, with and without levels."""
    return {*_LEVELS, *(f"{name}:{level}" for name in _LEVELS for level in _LEVELS[name])}


def is_compression(algo: str | None) -> bool:
    """Whether there is such a name."""
    return algo in get_compressions()


def get_compression_extension(algo: str) -> str:
    """The extension of a compressed file."""
    return _native.compression_extension(algo)


def compress(algo: str | None, data: bytes) -> bytes:
    """The compressed bytes, or with `None` the same ones."""
    return data if algo is None else _native.compress(algo, as_bytes(data))


def decompress(algo: str | None, data: bytes) -> bytes:
    """The inverse of `compress`."""
    return data if algo is None else _native.decompress(algo, as_bytes(data))


def as_bytes(data: bytes | bytearray | memoryview) -> bytes:
    """Any buffer as bytes. Unlike `bytes`, it refuses a number."""
    return data if isinstance(data, bytes) else bytes(memoryview(data))


class Compression:
    """One codec, at one level if it has any."""

    extension: ClassVar[str]
    levels: ClassVar[list[int]]
    _default: ClassVar[int | None]

    def __init_subclass__(cls, extension: str | None = None, default: int | None = None) -> None:
        if extension:
            cls.extension, cls.levels, cls._default = extension, _LEVELS[extension], default

    def __init__(self, level: int | None = None) -> None:
        self.level = self._default if level is None else level
        self._name = self.extension if self.level is None else f"{self.extension}:{self.level}"
        get_compression_extension(self._name)

    def compress(self, data: bytes) -> bytes:
        return compress(self._name, data)

    def decompress(self, data: bytes) -> bytes:
        return decompress(self._name, data)


#: Upstream has a second base, for the codecs with levels.
LevelledCompression = Compression


# fmt: off
class Brotli(Compression, extension="br", default=11): ...
class Bzip2(Compression, extension="bz2", default=9): ...
class Gzip(Compression, extension="gz", default=9): ...
class Snappy(Compression, extension="snappy"): ...
class Zstandard(Compression, extension="zstd", default=3): ...
# fmt: on

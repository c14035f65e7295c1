"""Column encodings, and the registry in which users add their own.

Rust reads and writes bytes, text, numbers and arrays by itself, for as long as their names stand
for the classes here. Values that only Python can make go through these classes.
"""

import json
import pickle
from abc import ABC, abstractmethod
from collections import UserDict
from collections.abc import Sequence
from decimal import Decimal
from io import BytesIO
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from mds_streaming import _native

if TYPE_CHECKING:
    from PIL.Image import Image


class Encoding(ABC):
    """Turns one column's values into bytes and back."""

    #: Bytes in each value, where all have one size.
    size: int | None = None

    @abstractmethod
    def encode(self, obj: Any) -> bytes:
        """The value's bytes."""

    @abstractmethod
    def decode(self, data: bytes) -> Any:
        """The value that `encode` turned into these bytes."""

    @staticmethod
    def _validate(data: Any, expected_type: Any) -> None:
        if not isinstance(data, expected_type):
            raise AttributeError(f"data should be of type {expected_type}, but is of {type(data)}")


class _Native(Encoding):
    """An encoding that Rust implements."""

    _name: str

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name:
            cls._name, cls.size = name, _native.encoded_size(name)

    def encode(self, obj: Any) -> bytes:
        return _native.encode_value(self._name, obj)

    def decode(self, data: bytes) -> Any:
        return _native.decode_value(self._name, bytes(data))


class Bytes(_Native, name="bytes"):
    """Bytes, as they are."""


class Str(_Native, name="str"):
    """Text, as UTF-8."""


class Int(_Native, name="int"):
    """A Python integer, in 64 bits."""


class NDArray(_Native):
    """A numpy array. Each value states its dtype and shape, unless they are fixed here."""

    def __init__(self, dtype: str | None = None, shape: Sequence[int] | None = None) -> None:
        if shape and not dtype:
            raise ValueError("an array's shape can only be fixed together with its dtype")
        self.dtype, self.shape = dtype, shape
        parts = ["ndarray", dtype, shape and ",".join(map(str, shape))]
        self._name = ":".join(str(part) for part in parts if part)
        self.size = _native.encoded_size(self._name)

    @classmethod
    def from_str(cls, text: str) -> "NDArray":
        """The encoding for what follows `ndarray:`, such as `int32` or `uint8:28,28`."""
        _native.encoded_size(f"ndarray:{text}")
        dtype, _, axes = text.partition(":")
        return cls(dtype or None, tuple(map(int, axes.split(","))) if axes else None)


class Scalar(_Native):
    """A numpy scalar of one type."""

    def __init__(self, dtype: type | None = None) -> None:
        if dtype is not None:
            self._name = np.dtype(dtype).name
            self.size = _native.encoded_size(self._name)
        self.dtype = np.dtype(self._name).type


# fmt: off
class UInt8(Scalar, name="uint8"): ...
class UInt16(Scalar, name="uint16"): ...
class UInt32(Scalar, name="uint32"): ...
class UInt64(Scalar, name="uint64"): ...
class Int8(Scalar, name="int8"): ...
class Int16(Scalar, name="int16"): ...
class Int32(Scalar, name="int32"): ...
class Int64(Scalar, name="int64"): ...
class Float16(Scalar, name="float16"): ...
class Float32(Scalar, name="float32"): ...
class Float64(Scalar, name="float64"): ...
# fmt: on


class StrEncoding(Encoding):
    """A number of any size or precision, as text."""

    _type: ClassVar[type]

    def encode(self, obj: Any) -> bytes:
        self._validate(obj, self._type)
        # `True` is an integer, but its text is not one.
        return str(int(obj) if isinstance(obj, bool) else obj).encode()

    def decode(self, data: bytes) -> Any:
        return self._type(data.decode())


class StrInt(StrEncoding):
    _type = int


class StrFloat(StrEncoding):
    _type = float


class StrDecimal(StrEncoding):
    _type = Decimal


def _pillow() -> Any:
    try:
        from PIL import Image
    except ImportError as error:
        raise ImportError("image columns need Pillow: pip install pillow") from error
    return Image


class PIL(Encoding):
    """An image's raw pixels."""

    def encode(self, obj: "Image") -> bytes:
        self._validate(obj, _pillow().Image)
        return _native.pack_image(obj.mode, obj.width, obj.height, obj.tobytes())

    def decode(self, data: bytes) -> Any:
        return _pillow().frombytes(*_native.unpack_image(data))


class _ImageFile(Encoding):
    _format: ClassVar[str]

    def encode(self, obj: "Image") -> bytes:
        self._validate(obj, _pillow().Image)
        file = BytesIO()
        obj.save(file, format=self._format)
        return file.getvalue()

    def decode(self, data: bytes) -> Any:
        return _pillow().open(BytesIO(data))


class PNG(_ImageFile):
    """An image as a PNG file."""

    _format = "PNG"


class JPEG(_ImageFile):
    """An image as a JPEG file. One that was opened from such a file is stored as that file."""

    _format = "JPEG"

    def encode(self, obj: "Image") -> bytes:
        path = getattr(obj, "filename", None)
        if path and getattr(obj, "format", None) in ("JPEG", "MPO"):
            try:
                with open(path, "rb") as file:
                    return file.read()
            except FileNotFoundError:
                pass
        return super().encode(obj)


class List(Encoding):
    """A list of values of another encoding."""

    @abstractmethod
    def underlying_encoder(self) -> Encoding:
        """The items' encoding."""

    def encode(self, obj: list[Any]) -> bytes:
        self._validate(obj, list)
        return _native.join_list(list(map(self.underlying_encoder().encode, obj)), reserved=True)

    def decode(self, data: bytes) -> list[Any]:
        return list(map(self.underlying_encoder().decode, _native.split_list(data, reserved=True)))


class PILList(List):
    def underlying_encoder(self) -> Encoding:
        return PIL()


class JPEGList(List):
    def underlying_encoder(self) -> Encoding:
        return JPEG()


class PNGList(List):
    def underlying_encoder(self) -> Encoding:
        return PNG()


class JPEGArray(Encoding):
    """JPEG files, which are written as bytes and read as images."""

    def encode(self, obj: Sequence[bytes | bytearray]) -> bytes:
        return _native.join_list([bytes(memoryview(item)) for item in obj], reserved=False)

    def decode(self, data: bytes) -> list[Any]:
        return list(map(JPEG().decode, _native.split_list(data, reserved=False)))


class Pickle(Encoding):
    """Any Python object. Reading it can run any code."""

    def encode(self, obj: Any) -> bytes:
        return pickle.dumps(obj)

    def decode(self, data: bytes) -> Any:
        return pickle.loads(data)


class JSON(Encoding):
    """Whatever Python's `json` takes, or a numpy array as nested lists."""

    def encode(self, obj: Any) -> bytes:
        return json.dumps(obj.tolist() if isinstance(obj, np.ndarray) else obj).encode()

    def decode(self, data: bytes) -> Any:
        return json.loads(data.decode())

    def _is_valid(self, original: Any, converted: str | bytes) -> None:
        """For a subclass with a serialiser of its own: raises unless its text can be read back."""
        json.loads(converted)


class Registry(UserDict[str, Any]):
    """Tells Rust of every change, so that no fast path skips a user's codec."""

    def __setitem__(self, name: str, codec: Any) -> None:
        super().__setitem__(name, codec)
        _native.forget_codecs()

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        _native.forget_codecs()

    def __ior__(self, other: Any) -> "Registry":  # type: ignore[misc,override]
        self.update(other)
        return self


_NATIVE: dict[str, type[Encoding]] = {
    "bytes": Bytes,
    "str": Str,
    "int": Int,
    "ndarray": NDArray,
    **{codec._name: codec for codec in Scalar.__subclasses__()},
}

#: The class of each encoding, by name. Add to it, or replace a built-in one.
_encodings = Registry(
    {
        **_NATIVE,
        "str_int": StrInt,
        "str_float": StrFloat,
        "str_decimal": StrDecimal,
        "pil": PIL,
        "jpeg": JPEG,
        "png": PNG,
        "jpeg_array": JPEGArray,
        "jpegarray": JPEGArray,
        "list[pil]": PILList,
        "list[jpeg]": JPEGList,
        "list[png]": PNGList,
        "pkl": Pickle,
        "json": JSON,
    }
)


def get_mds_encodings() -> set[str]:
    """The names of all encodings."""
    return set(_encodings)


def is_mds_encoding(encoding: str) -> bool:
    """Whether there is such an encoding."""
    try:
        codec_for(encoding)
    except ValueError:
        return False
    return True


def is_mds_encoding_safe(encoding: str) -> bool:
    """Whether reading a value can't run code."""
    return encoding != "pkl"


def get_mds_encoded_size(encoding: str) -> int | None:
    """The bytes in each value, where all have one size."""
    return codec_for(encoding).size


def mds_encode(encoding: str, obj: Any) -> bytes:
    """A value's bytes. Bytes are taken to be encoded already."""
    return obj if isinstance(obj, bytes) else codec_for(encoding).encode(obj)


def mds_decode(encoding: str, data: bytes) -> Any:
    """The value that `mds_encode` turned into these bytes."""
    return codec_for(encoding).decode(data)


def codec_for(encoding: str) -> Encoding:
    """The codec for a name, which may have options after a colon."""
    name, has_options, options = encoding.partition(":")
    codec = _encodings.get(name)
    if codec is None or (has_options and not hasattr(codec, "from_str")):
        raise ValueError(f"Unsupported encoding: {encoding!r}")
    made: Encoding = codec.from_str(options) if has_options else codec()
    return made


def python_codec(encoding: str) -> Encoding | None:
    """The codec that Rust must call for an encoding, or `None` if it can do the work itself."""
    codec = codec_for(encoding)
    return None if type(codec) is _NATIVE.get(encoding.partition(":")[0]) else codec


def replaced_encodings() -> list[str]:
    """The names that Rust knows, but that a user has given to a codec of their own."""
    return [name for name, codec in _NATIVE.items() if _encodings.get(name) is not codec]


_native.provide(python_codec=python_codec)

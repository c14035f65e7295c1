"""The column types of the formats `csv`, `tsv` and `xsv`. Add to `_encodings` for more."""

from typing import Any, ClassVar

from mds_streaming import _native
from mds_streaming.formats import encodings


class Encoding:
    """Turns one column's values into text and back."""

    _type: ClassVar[type]
    _validate = staticmethod(encodings.Encoding._validate)

    @classmethod
    def encode(cls, obj: Any) -> str:
        """The value's text."""
        cls._validate(obj, cls._type)
        # `True` is an integer, but its text is not one.
        return obj if isinstance(obj, str) else str(cls._type(obj))

    @classmethod
    def decode(cls, obj: str) -> Any:
        """The value that `encode` turned into this text."""
        return cls._type(obj)


class Str(Encoding):
    _type = str


class Int(Encoding):
    _type = int


class Float(Encoding):
    _type = float


_encodings = encodings.Registry({"str": Str, "int": Int, "float": Float})


def is_xsv_encoding(encoding: str) -> bool:
    """Whether there is such an encoding."""
    return encoding in _encodings


def codec_for(encoding: str) -> type[Encoding]:
    """The class of an encoding."""
    codec: type[Encoding] = _encodings[encoding]
    return codec


def xsv_encode(encoding: str, value: Any) -> str:
    """A value as text."""
    return codec_for(encoding).encode(value)


def xsv_decode(encoding: str, value: str) -> Any:
    """The value that `xsv_encode` turned into this text."""
    return codec_for(encoding).decode(value)


_native.provide(text_codec=codec_for)

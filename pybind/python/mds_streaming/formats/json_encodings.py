"""The column types of the `json` format. Add to `_encodings` for more."""

from typing import Any, ClassVar

from mds_streaming.formats import encodings


class Encoding:
    """Says which values a column takes."""

    _type: ClassVar[type]

    @classmethod
    def is_encoded(cls, obj: Any) -> bool:
        """True for a value of the right type. Any other raises."""
        return cls._validate(obj, cls._type)

    @staticmethod
    def _validate(data: Any, expected_type: Any) -> bool:
        encodings.Encoding._validate(data, expected_type)
        return True


class Str(Encoding):
    _type = str


class Int(Encoding):
    _type = int


class Float(Encoding):
    _type = float


_encodings: dict[str, type[Encoding]] = {"str": Str, "int": Int, "float": Float}


def is_json_encoding(encoding: str) -> bool:
    """Whether there is such an encoding."""
    return encoding in _encodings


def is_json_encoded(encoding: str, value: Any) -> bool:
    """True if the encoding takes the value. Otherwise it raises."""
    return _encodings[encoding].is_encoded(value)

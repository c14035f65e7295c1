"""Writing the text formats, whose shards are a file of lines and a file of their offsets."""

import json
from collections.abc import Mapping
from typing import Any

from mds_streaming.formats import xsv_encodings
from mds_streaming.formats.json_encodings import is_json_encoded, is_json_encoding
from mds_streaming.writer.writer import Writer


class JSONWriter(Writer):
    """Writes a JSON object on each line. The encodings are `str`, `int` and `float`.

    `Writer` describes the other arguments.
    """

    format = "json"

    def __init__(self, *, columns: Mapping[str, str], newline: str = "\n", **kwargs: Any) -> None:
        self.newline = newline
        super().__init__(columns=columns, **kwargs)

    def _check_column(self, name: str, encoding: str) -> None:
        _require(is_json_encoding(encoding), name, f"JSON has no encoding {encoding!r}")

    def encode_sample(self, sample: Mapping[str, Any]) -> bytes:
        for name, encoding in self.columns.items():
            _require(is_json_encoded(encoding, sample[name]), name, f"the value is no {encoding}")
        line = json.dumps({name: sample[name] for name in self.columns}, sort_keys=True)
        return (line + self.newline).encode()


class XSVWriter(Writer):
    """Writes values with a separator between them. The encodings are `str`, `int` and `float`.

    Nothing is quoted, so a value can hold neither the separator nor the newline. `Writer`
    describes the other arguments.
    """

    format = "xsv"

    def __init__(
        self, *, columns: Mapping[str, str], separator: str, newline: str = "\n", **kwargs: Any
    ) -> None:
        self.separator, self.newline = separator, newline
        super().__init__(columns=columns, **kwargs)

    def _check_column(self, name: str, encoding: str) -> None:
        _require(
            xsv_encodings.is_xsv_encoding(encoding), name, f"there is no encoding {encoding!r}"
        )
        self._cell(name, name)

    def _cell(self, name: str, text: str) -> str:
        for mark in [self.separator, self.newline]:
            _require(mark not in text, name, f"{mark!r} can't be stored in this format")
        return text

    def encode_sample(self, sample: Mapping[str, Any]) -> bytes:
        columns = zip(self.column_names, self.column_encodings, strict=True)
        cells = [
            self._cell(name, xsv_encodings.xsv_encode(encoding, sample[name]))
            for name, encoding in columns
        ]
        line = self.separator.join(cells)
        # Part of a long separator, at the edge of a value, would move the cut.
        _require(line.split(self.separator) == cells, "", "a value runs into the separator")
        return (line + self.newline).encode()


class CSVWriter(XSVWriter):
    """An `XSVWriter` with commas."""

    format, separator = "csv", ","

    def __init__(self, *, columns: Mapping[str, str], newline: str = "\n", **kwargs: Any) -> None:
        super().__init__(columns=columns, separator=self.separator, newline=newline, **kwargs)


class TSVWriter(XSVWriter):
    """An `XSVWriter` with tabs."""

    format, separator = "tsv", "\t"

    def __init__(self, *, columns: Mapping[str, str], newline: str = "\n", **kwargs: Any) -> None:
        super().__init__(columns=columns, separator=self.separator, newline=newline, **kwargs)


def _require(is_met: bool, column: str, cause: str) -> None:
    """Raises upstream's type, but also under `python -O`."""
    if not is_met:
        raise AssertionError(f"column {column!r}: {cause}" if column else cause)

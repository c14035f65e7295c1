"""What a stream that is read in place has, beside the settings of any stream."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mds_streaming import _native


@dataclass(frozen=True)
class InPlace:
    format: str
    options: Mapping[str, Any]
    index: str | None

    @classmethod
    def of(
        cls,
        format: str | None,
        options: Mapping[str, Any] | None,
        index: str | os.PathLike[str] | None,
    ) -> "InPlace | None":
        """`None` for an MDS data set."""
        if format in (None, "mds"):
            if options or index:
                raise ValueError("`format_options` and `index` need a `format`")
            return None
        return cls(str(format), dict(options or {}), located(os.fspath(index)) if index else None)

    def describe(self, split: str) -> dict[str, Any]:
        """As Rust takes it. A corpus's split may be a folder, or a word in its files' names."""
        options = {"input_split": [split] if split else [], **self.options}
        return {"format": self.format, "options": json.dumps(options), "index": self.index}


def located(place: str) -> str:
    """A URL, or a path that doesn't depend on the working directory."""
    return place if _native.scheme_of(place) else os.path.abspath(place)

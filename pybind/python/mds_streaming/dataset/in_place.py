"""What a stream that is read in place has, beside the settings of any stream."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mds_streaming import _native

#: A folder or a URL. For a corpus that is read in place, also a file, a pattern or a list of those.
Remotes = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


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


def one_place(remote: Remotes, in_place: InPlace | None) -> str:
    """A list of files becomes a pattern with braces."""
    if isinstance(remote, str | os.PathLike):
        return os.fspath(remote)
    if not in_place:
        raise TypeError(
            "a list as `remote` needs a `format`: give several MDS data sets as `streams`"
        )
    return _native.pattern_of([os.fspath(place) for place in remote])

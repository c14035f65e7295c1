"""`Batches.show`: a step's page, and the forms in which Python's objects get onto it."""

import html
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mds_streaming import _native
from mds_streaming.transforms.call import for_batch
from mds_streaming.transforms.layout import is_pillow


class Page:
    """What `Batches.show` gives. A notebook displays it.

    Attributes:
        html: The whole page, which fetches nothing and runs no script.
    """

    def __init__(self, text: str) -> None:
        self.html = text

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes it to a file, for a browser."""
        Path(path).write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles, and all that it shows, apart from the notebook.
        style = "width: 100%; height: 40rem; border: 0; resize: vertical"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'

    def __repr__(self) -> str:
        return "<a page of samples: `save` it, and open that in a browser>"


def viewable(name: str, value: Any) -> list[tuple[str, Any]]:
    """An object as text, bytes and arrays, each after a name."""
    if isinstance(value, Mapping | tuple) and value:
        named = value.items() if isinstance(value, Mapping) else enumerate(value)
        # A subclass's whole sample has a name of ours, in brackets.
        prefix = "" if name.startswith("<") else f"{name}."
        return [pair for key, own in named for pair in viewable(f"{prefix}{key}", own)]
    if isinstance(value, list) and any(map(_is_array, value)):
        return [(name, _native.ImageList([viewable(name, own)[0][1] for own in value]))]
    return [(name, _plain(name, value))]


def _is_array(value: Any) -> bool:
    return is_pillow(value) or bool(getattr(value, "ndim", 0))


def _plain(name: str, value: Any) -> Any:
    if is_pillow(value):
        return np.asarray(value if value.mode in ("L", "P", "I", "F") else value.convert("RGB"))
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    if isinstance(value, list) and not all(type(own) in (int, float) for own in value):
        return json.dumps(value, ensure_ascii=False, default=repr)
    value = for_batch([name], True, name, value)
    if isinstance(value, np.ndarray) and value.dtype == bool:
        return value.view(np.uint8)
    return value if type(value) in (str, bytes, np.ndarray) else repr(value)

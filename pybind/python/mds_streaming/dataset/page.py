"""`Batches.show`: a step's page, and the forms in which Python's objects get onto it."""

import html
import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mds_streaming import _generators, _native
from mds_streaming.transforms.call import for_batch
from mds_streaming.transforms.layout import is_pillow

_OTHER_DRAWS = (
    "These are not the values that the model gets: a function gives others each time that it runs. "
    "To see the model's, and to resume exactly, draw from its parameter `rng`, or from the global "
    "generators in processes, with `workers`."
)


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


def checked(draw: Callable[[str | None], str]) -> str:
    """The page of a step with Python functions. `draw` takes a warning, if they don't repeat."""
    with _generators.restored() as have_moved:
        page = draw(None)
        return draw(_OTHER_DRAWS) if have_moved() or draw(None) != page else page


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
        return json.dumps(value, ensure_ascii=False, default=_described)
    value = for_batch([name], True, name, value)
    if isinstance(value, np.ndarray) and value.dtype == bool:
        return value.view(np.uint8)
    return value if type(value) in (str, bytes, np.ndarray) else _described(value)


def _described(value: Any) -> str:
    """Without addresses, which differ each time that the step is made."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))

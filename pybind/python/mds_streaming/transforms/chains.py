"""`transforms` as Rust takes it: chains of transforms, among which are a user's own functions."""

import inspect
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from mds_streaming import _background, _native
from mds_streaming.transforms.function import Apply
from mds_streaming.transforms.text import Chat
from mds_streaming.transforms.transform import Transform

AnyTransform = Transform | Apply | Callable[..., Any]
#: What `batches` takes as `transforms`.
Transforms = Mapping[Any, AnyTransform | Sequence[AnyTransform]]

Named = list[tuple[str, Any]]


def describe_chains(
    transforms: Transforms | None, arrays: Collection[str]
) -> list[tuple[list[str], list[_native.Transform]]]:
    """Each chain's columns and transforms. `arrays` are what is padded, packed or cast."""
    if transforms is not None and not isinstance(transforms, Mapping):
        raise TypeError(
            "`transforms` must map columns to transforms, such as {'text': Tokenize(...)}"
        )
    _background.close_gate_at_exit()
    chains = []
    for key, given in (transforms or {}).items():
        columns = list(key) if isinstance(key, tuple) else [key]
        listed: Any = given if isinstance(given, list | tuple) else [given]
        if not columns or not all(isinstance(name, str) for name in columns):
            raise TypeError(f"a key of `transforms` must be a column or a tuple of them: {key!r}")
        chain = [
            transform if isinstance(transform, Transform | Apply) else Apply(transform)
            for transform in listed
        ]
        native = [
            transform._native
            if isinstance(transform, Transform)
            else _native.Transform.of_function(_Call(transform, following, arrays))
            for transform, following in zip(chain, [*chain[1:], None], strict=False)
        ]
        chains.append((columns, native))
    return chains


class _Call:
    """Calls a user's function, and gives its results the form that the next transform needs."""

    def __init__(
        self, transform: Apply, following: Transform | Apply | None, arrays: Collection[str]
    ) -> None:
        self._function = transform.function
        self._output = transform.output
        self._takes_rng = _takes_rng(transform.function)
        self._following = following
        self._arrays = arrays

    def __call__(self, values: Named, seed: int) -> Named:
        extra = {"rng": np.random.default_rng(seed)} if self._takes_rng else {}
        result = self._function(*(value for _, value in values), **extra)
        named = self._name(result, [name for name, _ in values])
        return [(name, self._convert(name, value)) for name, value in named]

    def _name(self, result: Any, inputs: list[str]) -> Named:
        # For Chat, or for another function, a dictionary is one value.
        if isinstance(result, Mapping) and not isinstance(self._following, Chat | Apply):
            names, results = self._output or list(result), list(result.values())
        elif isinstance(result, tuple) and len(self._output or inputs) > 1:
            names, results = self._output or inputs, list(result)
        else:
            names, results = self._output or inputs[:1], [result]
        if len(names) != len(results):
            raise TypeError(f"the function gave {len(results)} values for the names {names}")
        return list(zip(names, results, strict=True))

    def _convert(self, name: str, value: Any) -> Any:
        if isinstance(self._following, Chat):
            return value if isinstance(value, str) else json.dumps(value)
        if isinstance(self._following, Transform) and self._following._takes_images:
            return _as_pixels(value)
        if self._following is not None:
            return value
        if type(value) is list and (name in self._arrays or name.endswith("labels")):
            array = np.asarray(value, dtype=None if value else np.int64)
            return array if array.dtype.kind in "iuf" else value
        is_tensor = any(kind.__module__ == "torch" for kind in type(value).__mro__)
        is_number = type(value) in (int, float) or isinstance(value, np.number)
        return np.asarray(value) if is_tensor or is_number else value


def _as_pixels(image: Any) -> Any:
    """A tensor or a Pillow image as an array."""
    if hasattr(image, "convert"):
        return np.asarray(image.convert("RGB")).transpose(2, 0, 1)
    return np.asarray(image)


def _takes_rng(function: Callable[..., Any]) -> bool:
    try:
        return "rng" in inspect.signature(function).parameters
    except (TypeError, ValueError):
        # Some built-in functions tell no signature.
        return False

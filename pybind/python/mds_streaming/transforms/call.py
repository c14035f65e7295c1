"""How Rust calls Python code, and what its results must look like for what comes next."""

import copy
import inspect
import json
from collections.abc import Callable, Collection, Mapping
from functools import partial
from operator import itemgetter
from typing import Any, Protocol, TypeVar

import numpy as np

from mds_streaming import _native
from mds_streaming.transforms.bfloat16 import as_bits, is_bfloat16
from mds_streaming.transforms.function import Apply
from mds_streaming.transforms.layout import Images, is_pillow

Named = list[tuple[str, Any]]
#: Turns a value, with its name, into what its next reader takes.
Form = Callable[[str, Any], Any]
E = TypeVar("E", bound=BaseException)
_VALUE = itemgetter(1)
_PLAIN = frozenset([str, bytes, np.ndarray])


class Call(Protocol):
    is_generator: bool

    def __call__(self, values: Named, seed: int, sample_id: int) -> list[Named]:
        """The values of each row that this sample gives."""


def never_skipped(error: E) -> E:
    """Marks an exception as one that says nothing of the sample, for `on_error="skip"`."""
    vars(error)["_mds_never_skipped"] = True
    return error


class FunctionCall:
    """Calls a user's function. With `keeps_dictionaries`, one is a value and not some columns."""

    def __init__(self, transform: Apply, form: Form, keeps_dictionaries: bool) -> None:
        self._function: Callable[..., Any] = transform.function
        self._output = transform.output
        self._takes_rng = _takes_rng(transform.function)
        self._form = form
        self._keeps_dictionaries = keeps_dictionaries
        self.is_generator = _is_generator(transform.function)

    def __call__(self, values: Named, seed: int, sample_id: int) -> list[Named]:
        return self._rows(self._result(values, seed), [name for name, _ in values])

    def direct(self) -> tuple[Callable[..., Any], Callable[..., list[Named]]] | None:
        """The function and what makes rows of its result, if Rust can take its text as it is."""
        is_plain = not (self.is_generator or self._takes_rng or self._output)
        return (self._function, self._rows) if is_plain and self._form is as_it_is else None

    def _rows(self, result: Any, inputs: list[str]) -> list[Named]:
        if type(result) in _PLAIN and not self._output:
            # The usual case. What follows would take longer than many a function does.
            return [[(inputs[0], self._form(inputs[0], result))]]
        if self.is_generator:
            return [self._row(_snapshot(each), inputs) for each in result]
        if inspect.isgenerator(result):
            message = (
                f"{self._function!r} returns a generator, but whether a transform gives several "
                "rows must be known beforehand: use `yield from` in place of its `return`"
            )
            raise never_skipped(TypeError(message))
        return [self._row(result, inputs)]

    def _result(self, values: Named, seed: int) -> Any:
        arguments = map(_VALUE, values)
        if self._takes_rng:
            return self._function(*arguments, rng=np.random.default_rng(seed))
        return self._function(*arguments)

    def _row(self, result: Any, inputs: list[str]) -> Named:
        if isinstance(result, Mapping) and not self._keeps_dictionaries:
            names, results = self._output or list(result), list(result.values())
        elif isinstance(result, tuple) and len(self._output or inputs) > 1:
            names, results = self._output or inputs, list(result)
        else:
            names, results = self._output or inputs[:1], [result]
        if len(names) != len(results):
            raise TypeError(f"the function gave {len(results)} values for the names {names}")
        return [(name, self._form(name, value)) for name, value in zip(names, results, strict=True)]


def as_it_is(name: str, value: Any) -> Any:
    return value


def as_json(name: str, value: Any) -> Any:
    return value if isinstance(value, str) else json.dumps(value)


def for_batch(arrays: Collection[str], is_collated_here: bool, name: str, value: Any) -> Any:
    """`arrays` are what is padded, packed or cast. A `collate_fn` gets all else as it is."""
    if not (is_collated_here or name in arrays):
        return value
    if type(value) is Images and not any(map(is_pillow, value)):
        return _native.ImageList([for_batch([name], True, name, own) for own in value])
    if type(value) is list and (name in arrays or name.endswith("labels")):
        array = np.asarray(value, dtype=None if value else np.int64)
        return array if array.dtype.kind in "iuf" else value
    if is_bfloat16(value):
        return as_bits(value)
    is_number = type(value) in (int, float) or isinstance(value, np.number)
    return np.asarray(value) if is_number or _is_tensor(value) else value


def _is_tensor(value: Any) -> bool:
    return any(kind.__module__ == "torch" for kind in type(value).__mro__)


def _snapshot(value: Any) -> Any:
    """A generator may write to what it has yielded, as to a buffer that it fills again."""
    if type(value) is tuple:
        return tuple(map(_snapshot, value))
    if type(value) is dict:
        return {name: _snapshot(own) for name, own in value.items()}
    if type(value) is list:
        # Tokens are many, and can't be written to.
        return list(value if value and type(value[0]) is int else map(_snapshot, value))
    return value.clone() if _is_tensor(value) and hasattr(value, "clone") else copy.copy(value)


def _is_generator(function: Any) -> bool:
    while isinstance(function, partial):
        function = function.func
    return any(map(inspect.isgeneratorfunction, [function, type(function).__call__]))


def _takes_rng(function: Callable[..., Any]) -> bool:
    try:
        return "rng" in inspect.signature(function).parameters
    except (TypeError, ValueError):
        # Some built-in functions tell no signature.
        return False

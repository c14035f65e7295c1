"""A user's Python function as a transform."""

from collections.abc import Callable
from typing import Any

from mds_streaming.transforms.transform import Output, Transform, as_names


class Apply:
    """A Python function as a transform. A bare function is the same, without `output`.

    It gets a value for each column, and `rng` if it has that parameter: a numpy generator whose
    seed follows from the sample's place in the run. It gives one value, a tuple with one for each
    column, or a dictionary of them by name. A generator gives a row for each result that it yields.
    It must keep no state, and holds the GIL unless `workers` run it.

    Among image transforms it gets a `uint8` array, and gives that, a tensor or a Pillow image.
    torchvision's v2 passes over arrays silently, so convert one before you call that. A transform
    of torchvision that stands in the chain itself gets what it expects.
    """

    def __init__(self, function: Callable[..., Any], *, output: Output = None) -> None:
        if not callable(function) or (
            isinstance(function, type) and issubclass(function, Transform)
        ):
            raise TypeError(
                f"a transform must be a function or one such as `Tokenize(...)`: {function!r}"
            )
        self.function = function
        self.output = as_names(output)

"""Indexing like a numpy array, on top of reading one item."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Index = int | np.integer[Any] | slice | list[Any] | NDArray[Any]


class Array:
    """Gives a class with `size` and `get_item` integers, slices, lists and arrays as indices."""

    @property
    def size(self) -> int:
        """The number of items. A data set's `len` is one rank's share of an epoch instead."""
        raise NotImplementedError

    def get_item(self, idx: int, /) -> Any:
        """One item, by a non-negative index."""
        raise NotImplementedError

    def __getitem__(self, at: Index) -> Any:
        # This is called for every sample, so the usual case comes first.
        if type(at) is int and at >= 0:
            return self.get_item(at)
        if isinstance(at, (int, np.integer)):
            return self.get_item(at if at >= 0 or at < -self.size else at + self.size)  # type: ignore[arg-type]
        if isinstance(at, slice):
            return [self.get_item(index) for index in self._each_slice_index(at)]
        if isinstance(at, (list, np.ndarray)):
            return [self[inner] for inner in at]
        raise ValueError(f"Unsupported argument type passed to __getitem__: {type(at)}")

    def _each_slice_index(self, at: slice) -> range:
        return range(*at.indices(self.size))

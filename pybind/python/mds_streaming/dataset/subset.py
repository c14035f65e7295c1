"""Choosing some of a data set's samples, without rewriting it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from mds_streaming import _native
from mds_streaming.dataset.spanner import Spanner


@dataclass(frozen=True)
class Split:
    """One side of a random split. It follows from its arguments and the number of samples alone.

    Args:
        side: `train` or `validation`.
        validation: Below 1, the fraction of samples for validation. Otherwise their number.
        seed: The same for both sides.
        samples: Splits only so many of the first samples, and keeps later ones for training. The
            data can then grow, and no sample changes sides.
        across_streams: Allows it as the `subset` of a data set with several streams. Its sides then
            change with any of them, so rather give each `Stream` its own.
    """

    side: Literal["train", "validation"]
    validation: float
    seed: int = 0
    _: KW_ONLY
    samples: int | None = None
    across_streams: bool = False

    def __post_init__(self) -> None:
        if self.side not in ("train", "validation"):
            raise ValueError(f"`side` must be 'train' or 'validation', but is {self.side!r}")
        if self.samples is not None and self.samples < 2:
            raise ValueError(f"`samples` must be at least 2, but is {self.samples}")


Subset = Split | range | Sequence[int] | Sequence[bool] | NDArray[Any]


def describe(subset: Subset | None) -> tuple[str, Any] | None:
    """A subset's kind and value, as Rust takes them."""
    if subset is None:
        return None
    if isinstance(subset, Split):
        return subset.side, (subset.validation, subset.seed, subset.samples, subset.across_streams)
    if isinstance(subset, range) and subset.step == 1 and min(subset.start, subset.stop) >= 0:
        return "range", (subset.start, subset.stop)
    values = np.asarray(subset)
    if values.ndim != 1 or (values.size and values.dtype.kind not in "biu"):
        raise TypeError("`subset` must be a range, a Split, or one list of ids or of booleans")
    if values.dtype == bool:
        return "mask", values.copy()
    return "ids", as_ids(values, "subset")


def as_ids(given: Sequence[int] | NDArray[Any], argument: str) -> NDArray[np.uint64]:
    values = np.asarray(given)
    if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
        raise TypeError(f"`{argument}` must be one list of ids")
    if values.size and values.min() < 0:
        raise ValueError(f"the {argument} has the id {values.min()}, but ids count from 0")
    return values.astype(np.uint64)


class SubsetSpanner(Spanner):
    """Finds where a subset's sample is stored."""

    def __init__(self, shard_sizes: NDArray[np.int64], dataset: _native.Dataset) -> None:
        super().__init__(shard_sizes)
        self._dataset = dataset

    def __getitem__(self, index: int) -> tuple[int, int]:
        return super().__getitem__(self._dataset.original_id(index))

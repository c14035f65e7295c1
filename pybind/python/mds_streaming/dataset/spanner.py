"""Finding a sample's shard."""

import numpy as np
from numpy.typing import NDArray


class Spanner:
    """`spanner[id]` gives a sample's shard, and its number there."""

    def __init__(self, shard_sizes: NDArray[np.int64], span_size: int = 1 << 10) -> None:
        """`span_size` tunes upstream's table, and a binary search needs none."""
        self.shard_sizes, self.span_size = shard_sizes, span_size
        self.shard_bounds = np.cumsum([0, *shard_sizes], dtype=np.int64)
        self.num_samples = int(self.shard_bounds[-1])

    def __getitem__(self, index: int) -> tuple[int, int]:
        if not 0 <= index < self.num_samples:
            raise IndexError(f"Invalid sample index `{index}`: there are {self.num_samples}")
        shard = int(self.shard_bounds.searchsorted(index, "right")) - 1
        return shard, int(index - self.shard_bounds[shard])

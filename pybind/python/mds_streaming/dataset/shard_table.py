"""A data set's shards and streams in numbers, as upstream's attributes give them."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mds_streaming.dataset.opening import Opening
from mds_streaming.dataset.spanner import Spanner
from mds_streaming.dataset.subset import SubsetSpanner
from mds_streaming.formats.shards import Reader

Counts = NDArray[np.int64]


class ShardTable:
    """Whatever grows with the number of shards is worked out on first use."""

    def __init__(self, opening: Opening) -> None:
        self._opening = opening
        self._native = opening.native
        shares = self._native.shares()
        self.shards_per_stream = np.array([shards for shards, *_ in shares], np.int64)
        self.samples_per_stream = np.array([samples for _, samples, *_ in shares], np.int64)
        self.shard_offset_per_stream = _offsets(self.shards_per_stream)
        self.sample_offset_per_stream = _offsets(self.samples_per_stream)

    @cached_property
    def shards(self) -> list[Reader]:
        self._native.read_whole_shards()
        opening = self._opening
        opened = zip(self._native.indexes(), self._native.folders(), strict=True)
        streams = zip(opening.streams, opening.own_shards, opened, strict=True)
        return [
            shard for stream, own, found in streams for shard in own or stream._readers_of(*found)
        ]

    @cached_property
    def spanner(self) -> Spanner:
        if not self._native.has_subset():
            return Spanner(self.samples_per_shard)
        return SubsetSpanner(self.samples_per_shard, self._native)

    @cached_property
    def samples_per_shard(self) -> Counts:
        return np.array(self._native.shard_sizes(), np.int64)

    @cached_property
    def sample_offset_per_shard(self) -> Counts:
        return _offsets(self.samples_per_shard)

    @cached_property
    def stream_per_shard(self) -> Counts:
        return np.repeat(np.arange(len(self.shards_per_stream)), self.shards_per_stream)


def _offsets(sizes: Counts) -> Counts:
    return np.array(sizes.cumsum() - sizes, np.int64)

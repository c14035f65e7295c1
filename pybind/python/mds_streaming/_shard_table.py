"""The side of a data set that knows its shards, their cache, and what reading them costs."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mds_streaming._native import Dataset
from mds_streaming._rank import Rank
from mds_streaming.shards import Reader, readers_of
from mds_streaming.spanner import Spanner
from mds_streaming.stream import Stream
from mds_streaming.subset import SubsetSpanner


class ShardTable:
    """A base of `StreamingDataset`, which sets these attributes."""

    streams: Sequence[Stream]
    _native: Dataset
    _rank: Rank
    _own_shards: list[list[Reader] | None]
    _has_subset: bool

    def _describe_shares(self) -> None:
        shares = self._native.shares()
        for stream, (_, *share) in zip(self.streams, shares, strict=True):
            stream._take_share(*share)  # type: ignore[arg-type]
        shards = np.array([share[0] for share in shares], np.int64)
        samples = np.array([share[1] for share in shares], np.int64)
        self.shards_per_stream, self.shard_offset_per_stream = shards, _offsets(shards)
        self.samples_per_stream, self.sample_offset_per_stream = samples, _offsets(samples)
        self.num_streams = len(shares)
        self.num_shards = int(shards.sum())
        self.num_samples = int(samples.sum())

    @cached_property
    def shards(self) -> list[Reader]:
        """A reader for each shard of each stream."""
        sources = zip(self.streams, self._own_shards, self._native.indexes(), strict=True)
        lists = (own or readers_of(index, it.local, it.split) for it, own, index in sources)
        return [shard for shards in lists for shard in shards]

    @cached_property
    def spanner(self) -> Spanner:
        """Finds a sample's shard."""
        sizes = self.samples_per_shard
        return SubsetSpanner(sizes, self._native) if self._has_subset else Spanner(sizes)

    @cached_property
    def samples_per_shard(self) -> NDArray[np.int64]:
        """The samples in each shard."""
        return np.array(self._native.shard_sizes(), np.int64)

    @cached_property
    def sample_offset_per_shard(self) -> NDArray[np.int64]:
        """The id of each shard's first sample."""
        return _offsets(self.samples_per_shard)

    @cached_property
    def stream_per_shard(self) -> NDArray[np.int64]:
        """The stream of each shard."""
        return np.repeat(np.arange(self.num_streams), self.shards_per_stream)

    @property
    def cache_usage(self) -> int:
        """The bytes on disk that count against `cache_limit`."""
        return self._native.cache_usage()

    def prepare_shard(self, shard_id: int, blocking: bool = True) -> None:
        """Makes sure that a shard is on disk, whole and decompressed.

        Without `blocking`, this returns at once if another process is already fetching it.
        """
        self._native.prepare_shard(shard_id, blocking)

    def evict_shard(self, shard_id: int) -> None:
        """Removes a shard from the cache. Files that can't be made again are left alone."""
        self._native.evict_shard(shard_id)

    def evict_coldest_shard(self) -> None:
        """Removes the cached shard that was opened longest ago."""
        self._native.evict_coldest_shard()

    def stats(self) -> dict[str, float]:
        """What reading has cost so far, summed over this rank's workers, by name."""
        return self._counting().stats()

    def prometheus(self, **labels: object) -> str:
        """The same figures in Prometheus's text format, with these labels on every line."""
        return self._counting().prometheus([(name, str(it)) for name, it in labels.items()])

    def _counting(self) -> Dataset:
        self._native.count_in(self._rank.shared())
        return self._native


def _offsets(sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.array(sizes.cumsum() - sizes, np.int64)

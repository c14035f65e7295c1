"""A data set on disk, read by index."""

import os
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from mds_streaming.dataset.array import Array
from mds_streaming.dataset.spanner import Spanner
from mds_streaming.dataset.stream import Stream
from mds_streaming.formats.shards import Reader, get_index_basename, readers_of

if TYPE_CHECKING:
    import torch

    Dataset = torch.utils.data.Dataset[Any]
elif find_spec("torch"):
    from torch.utils.data import Dataset
else:
    Dataset = object


class LocalDataset(Array, Dataset):
    """A map-style data set over the folder `local/split`, for torch's own samplers.

    It reads `pkl` columns, which can run any code, only with `allow_unsafe_types`.
    """

    def __init__(
        self, local: str, split: str | None = None, allow_unsafe_types: bool = False
    ) -> None:
        self.local, self.split = local, split or ""
        os.stat(os.path.join(local, self.split, get_index_basename()))
        self._native = Stream(local=local, split=split)._open_alone(allow_unsafe_types)
        self.num_samples = self._native.shares()[0][1]

    @cached_property
    def shards(self) -> list[Reader]:
        """A reader for each shard."""
        return readers_of(self._native.indexes()[0], self.local, self.split)

    @cached_property
    def spanner(self) -> Spanner:
        """Finds a sample's shard."""
        return Spanner(np.array(self._native.shard_sizes(), np.int64))

    @property
    def size(self) -> int:
        return self.num_samples

    def __len__(self) -> int:
        return self.num_samples

    def get_item(self, sample_id: int) -> Any:
        return self._native.get(sample_id)

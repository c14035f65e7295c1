"""A DataLoader that can say where it is."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader

from mds_streaming.dataset import StreamingDataset


class _CountingCollator:
    """Sends the number of samples along with each batch, whatever shape collation gives it."""

    def __init__(self, collate: Callable[[Any], Any], is_batched: bool) -> None:
        self._collate, self._is_batched = collate, is_batched

    def __call__(self, samples: Any) -> tuple[int, Any]:
        return len(samples) if self._is_batched else 1, self._collate(samples)


class StreamingDataLoader(DataLoader[Any]):
    """torch's `DataLoader`, counting the samples that it yields so that a run can be resumed."""

    num_samples_yielded = 0

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        self.num_samples_yielded = 0
        for samples, batch in self._counted_batches():
            self.num_samples_yielded += samples
            yield batch

    def _counted_batches(self) -> Iterator[tuple[int, Any]]:
        is_batched = self.batch_sampler is not None
        yields_samples = getattr(type(self.dataset), "__iter__", None) is StreamingDataset.__iter__
        has_own_count = type(self)._get_batch_size is not StreamingDataLoader._get_batch_size
        if has_own_count or not (is_batched or yields_samples):
            return ((self._get_batch_size(batch), batch) for batch in super().__iter__())
        # The iterator keeps the collator that it is made with, so the attribute can go back.
        collate = self.collate_fn
        self.collate_fn = _CountingCollator(collate, is_batched)
        try:
            return super().__iter__()
        finally:
            self.collate_fn = collate

    def _get_batch_size(self, batch: Any) -> int:
        """The samples in a batch that the data set made itself. A subclass's count always wins."""
        if isinstance(batch, Tensor):
            return len(batch)
        if not isinstance(batch, Mapping):
            return len(batch[0])
        if not batch:
            raise ValueError("Batch is empty")
        return len(next(iter(batch.values())))

    def state_dict(self) -> dict[str, Any] | None:
        """The position after the batches yielded so far. `None` for other kinds of data set."""
        if not isinstance(self.dataset, StreamingDataset):
            return None
        consumed = self.dataset._consumed_by_all(self.num_samples_yielded)
        return self.dataset.state_dict(consumed, False)

    def load_state_dict(self, obj: Mapping[str, Any]) -> None:
        """Makes the next iteration go on from a saved position."""
        if isinstance(self.dataset, StreamingDataset):
            self.dataset.load_state_dict(obj)
            self.num_samples_yielded = 0

"""A DataLoader that can say where it is."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from mds_streaming._native import Job, Start
from mds_streaming._pass import Pass
from mds_streaming.dataset import StreamingDataset
from mds_streaming.encodings import replaced_encodings

#: The encodings of which `default_collate` makes just what `batches` does.
_COLLATED_ALIKE = re.compile(r"bytes|str|int|(?!uint64)(ndarray:)?(u?int|float)\d+(:.+)?")


class _CountingCollator:
    """Sends the number of samples along with each batch, whatever shape collation gives it."""

    def __init__(self, collate: Callable[[Any], Any], is_batched: bool) -> None:
        self._collate, self._is_batched = collate, is_batched

    def __call__(self, samples: Any) -> tuple[int, Any]:
        return len(samples) if self._is_batched else 1, self._collate(samples)


@dataclass
class _Iteration:
    """One run through a loader. It is replaced whole, so a state is never of two of them."""

    samples: int = 0
    #: The data set's pass that it reads, if that is a `StreamingDataset`.
    job: Job | None = None
    start: Start | None = None
    is_running: bool = False


class StreamingDataLoader(DataLoader[Any]):
    """torch's `DataLoader`, counting the samples that it yields so that a run can be resumed.

    Where `StreamingDataset.batches` gives the very same batches, it is used, and no worker starts.
    """

    _has_drawn_seed = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._iteration = _Iteration()
        super().__init__(*args, **kwargs)
        if isinstance(self.dataset, StreamingDataset):
            # That is where Lightning tells the epoch, which it alone knows after some resumes.
            self.sampler.set_epoch = self.dataset.set_epoch  # type: ignore[attr-defined]

    @property
    def num_samples_yielded(self) -> int:
        """The samples in the latest iteration's batches so far."""
        return self._iteration.samples

    @num_samples_yielded.setter
    def num_samples_yielded(self, samples: int) -> None:
        vars(self).setdefault("_iteration", _Iteration()).samples = samples

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_iteration": _Iteration(self.num_samples_yielded)}

    def __len__(self) -> int:
        """The batches in a whole epoch, padding included, since trainers stop at this number."""
        dataset = self._source_of_samples()
        if dataset is None or (
            type(dataset).__len__ is not StreamingDataset.__len__
            or not self.batch_size
            or self.batch_size != dataset.batch_size
        ):
            return super().__len__()
        return dataset._job().batches(dataset._rank.shared().next().rewound(), self.drop_last)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        iteration, dataset = _Iteration(is_running=True), self.dataset
        if isinstance(dataset, StreamingDataset):
            iteration.job, iteration.start = dataset._job(), dataset._rank.shared().next()
        self._iteration = iteration
        try:
            for samples, batch in self._counted_batches():
                # A subclass's `__iter__` may have chosen another epoch.
                if not iteration.samples and isinstance(dataset, StreamingDataset):
                    iteration.job, iteration.start = dataset._job(), dataset._rank.shared().base()
                iteration.samples += samples
                yield batch
        finally:
            iteration.is_running = False

    def _source_of_samples(self) -> StreamingDataset | None:
        """The data set, if what it yields is known to be its order's samples, one by one."""
        dataset = self.dataset
        is_known = isinstance(dataset, StreamingDataset) and not dataset._may_hold_samples()
        return cast(StreamingDataset, dataset) if is_known else None

    def _counted_batches(self) -> Iterator[tuple[int, Any]]:
        is_batched, dataset = self.batch_sampler is not None, self._source_of_samples()
        has_own_count = type(self)._get_batch_size is not StreamingDataLoader._get_batch_size
        if dataset is not None and not has_own_count and self._can_gather(dataset):
            return self._gathered_batches(dataset)
        if has_own_count or (dataset is None and not is_batched):
            return ((self._get_batch_size(batch), batch) for batch in super().__iter__())
        # The iterator keeps the collator that it is made with, so the attribute can go back.
        collate = self.collate_fn
        self.collate_fn = _CountingCollator(collate, is_batched)
        try:
            return super().__iter__()
        finally:
            self.collate_fn = collate

    def _can_gather(self, dataset: StreamingDataset) -> bool:
        if not dataset._reads_plainly():
            return False
        is_custom = type(self)._get_iterator is not DataLoader._get_iterator or self.worker_init_fn
        if is_custom or self.collate_fn is not default_collate or self.pin_memory:
            return False
        first, *others = dataset._native.layouts()
        shard_format, columns = first
        read = [
            encoding
            for name, encoding in columns
            if dataset._columns is None or name in dataset._columns
        ]
        return (
            self.batch_size == dataset.batch_size
            and shard_format == "mds"
            and all(other == first for other in others)
            and all(map(_COLLATED_ALIKE.fullmatch, read))
            and not replaced_encodings()
        )

    def _gathered_batches(self, dataset: StreamingDataset) -> Iterator[tuple[int, Any]]:
        # torch draws its workers' seed here, which moves the generator that dropout uses too.
        if not (self.persistent_workers and self._has_drawn_seed):
            torch.empty((), dtype=torch.int64).random_(generator=self.generator)
            self._has_drawn_seed = True
        batches, before = dataset.batches(tensors="torch", drop_last=self.drop_last), 0
        for batch in batches:
            yield batches.num_samples_yielded - before, batch
            before = batches.num_samples_yielded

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
        iteration = self._iteration
        if not iteration.is_running and self.dataset._rank.shared().is_loaded():
            return self.dataset.state_dict(0, False)
        if iteration.job and iteration.start and (iteration.is_running or iteration.samples):
            return Pass(iteration.job, iteration.start, iteration.samples).state_dict(self.dataset)
        consumed = self.dataset._rank.consumed_by_all(self.dataset._job(), iteration.samples)
        return self.dataset.state_dict(consumed, False)

    def load_state_dict(self, obj: Mapping[str, Any]) -> None:
        """Makes the next iteration go on from a saved position."""
        if isinstance(self.dataset, StreamingDataset):
            self.dataset.load_state_dict(obj)
            self._iteration = _Iteration()

"""A DataLoader that can say where it is."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from mds_streaming import _lightning
from mds_streaming._all_ranks import States, gathered
from mds_streaming._native import Job, Start
from mds_streaming._pass import Pass
from mds_streaming.dataset import StreamingDataset
from mds_streaming.encodings import replaced_encodings

#: The encodings of which `default_collate` makes just what `batches` does.
_COLLATED_ALIKE = re.compile(r"bytes|str|int|(?!uint64)(ndarray:)?(u?int|float)\d+(:.+)?")

#: The arguments of `StreamingDataset.batches` that a loader takes too.
_OF_BATCHES = [
    "bucket",
    "columns",
    "device",
    "dtypes",
    "flat",
    "on_error",
    "pack",
    "pad",
    "steps",
    "threads",
    "transforms",
]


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
    #: That pass, if only its own mark can tell how far it has come.
    marked: Pass | None = None


class StreamingDataLoader(DataLoader[Any]):
    """torch's `DataLoader`, counting the samples that it yields so that a run can be resumed.

    Where `StreamingDataset.batches` gives the very same batches, it is used, and no worker starts.
    It is used too if any of its arguments is given: `transforms`, `pack`, `pad`, `flat`, `bucket`,
    `steps`, `device`, `dtypes`, `columns`, `threads` or `on_error`.
    """

    _has_drawn_seed = False
    _batch_options: Mapping[str, Any] = {}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._iteration = _Iteration()
        given = {name: kwargs.pop(name, None) for name in _OF_BATCHES}
        self._batch_options = {name: value for name, value in given.items() if value is not None}
        if self._batch_options and len(args) < 2:
            dataset = args[0] if args else kwargs.get("dataset")
            kwargs.setdefault("batch_size", getattr(dataset, "batch_size", None))
        super().__init__(*args, **kwargs)
        if self._batch_options:
            self._check_batch_options()
        # A run of `steps` is one epoch to a trainer, whichever the data set is in.
        if isinstance(self.dataset, StreamingDataset) and "steps" not in self._batch_options:
            # That is where Lightning tells the epoch, which it alone knows after some resumes.
            self.sampler.set_epoch = self.dataset.set_epoch  # type: ignore[attr-defined]

    def _check_batch_options(self) -> None:
        names = ", ".join(f"`{name}`" for name in self._batch_options)
        if not isinstance(self.dataset, StreamingDataset):
            raise TypeError(f"a loader with {names} needs a StreamingDataset")
        self.dataset._check_for_batches()
        if self.batch_size is None or self.batch_size != self.dataset.batch_size:
            raise ValueError(
                f"a loader with {names} needs the data set's `batch_size`, which is "
                f"{self.dataset.batch_size}, but has {self.batch_size}"
            )
        if self.collate_fn is not default_collate:
            raise ValueError(f"a loader with {names} collates in Rust, so it takes no `collate_fn`")

    def _has_lanes(self) -> bool:
        return "pack" in self._batch_options or "bucket" in self._batch_options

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
        if "steps" in self._batch_options:
            return int(self._batch_options["steps"])
        if "pack" in self._batch_options:
            # Lightning reads a batch ahead of a loader without a length, which a resume would lose.
            kind = ValueError if _lightning.is_preparing_to_train() else TypeError
            raise kind("the number of packed batches isn't known beforehand: pass `steps`")
        dataset = self._source_of_samples()
        if dataset is None or (
            type(dataset).__len__ is not StreamingDataset.__len__
            or not self.batch_size
            or self.batch_size != dataset.batch_size
        ):
            return super().__len__()
        job = dataset._job()
        count = job.bucketed_batches if self._has_lanes() else job.batches
        return count(dataset._rank.shared().next().rewound(), self.drop_last)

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
        if dataset is not None and (
            self._batch_options or (not has_own_count and self._can_gather(dataset))
        ):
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
        batches = dataset.batches(tensors="torch", drop_last=self.drop_last, **self._batch_options)
        self._iteration.marked = dataset._passes.marked
        is_pinned = self.pin_memory and torch.cuda.is_available()
        before = 0
        for batch in batches:
            if is_pinned and "device" not in self._batch_options:
                batch = {name: _pinned(value) for name, value in batch.items()}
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

    def state_dict(self, all_ranks: bool = False) -> dict[str, Any] | None:
        """The position after the batches yielded so far. `None` for other kinds of data set.

        `all_ranks` is as in `Batches.state_dict`. Lightning's checkpoints get it by themselves.
        """
        if not isinstance(self.dataset, StreamingDataset):
            return None
        state = self._own_state(self.dataset)
        is_gathered = self._has_lanes() and (all_ranks or _lightning.is_saving())
        return gathered(state) if is_gathered else state

    def _own_state(self, dataset: StreamingDataset) -> dict[str, Any]:
        iteration = self._iteration
        if not iteration.is_running and dataset._rank.shared().is_loaded():
            return dataset.state_dict(0, False)
        if iteration.marked:
            return iteration.marked.state_dict(dataset)
        if iteration.job and iteration.start and (iteration.is_running or iteration.samples):
            return Pass(iteration.job, iteration.start, iteration.samples).state_dict(dataset)
        consumed = dataset._rank.consumed_by_all(dataset._job(), iteration.samples)
        return dataset.state_dict(consumed, False)

    def load_state_dict(self, obj: States) -> None:
        """Makes the next iteration go on from a saved position."""
        if isinstance(self.dataset, StreamingDataset):
            self.dataset.load_state_dict(obj)
            self._iteration = _Iteration()


def _pinned(value: Any) -> Any:
    return value.pin_memory() if isinstance(value, Tensor) else value

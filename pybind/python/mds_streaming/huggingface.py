"""Hugging Face's `Trainer`, for data sets that share themselves out among ranks."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

from mds_streaming.dataloader import StreamingDataLoader
from mds_streaming.dataset import StreamingDataset
from mds_streaming.util import get_import_exception_message

try:
    from transformers import Trainer, TrainerCallback
except ImportError as error:
    raise ImportError(get_import_exception_message(str(error.name), "trainer")) from error

#: Where a checkpoint's `trainer_state.json` has the data set's state.
_KEY = "mds_streaming"

if TYPE_CHECKING:
    _Base = Trainer
else:
    _Base = object


class StreamingTrainerMixin(_Base):
    """Put it before any subclass of `Trainer`: `class Mine(StreamingTrainerMixin, SFTTrainer)`.

    Each sample is trained on once an epoch, and a resume reads no skipped sample. Data sets of
    other kinds are left to `Trainer`.
    """

    _streaming: "_Batches | None" = None

    def get_train_dataloader(self) -> DataLoader[Any]:
        dataset, args = self.train_dataset, self.args
        if not isinstance(dataset, StreamingDataset):
            return super().get_train_dataloader()
        self._check(dataset)
        # Skipping is free, and without it gradient accumulation would be out of step.
        args.ignore_data_skip = False
        loader = StreamingDataLoader(
            dataset,
            batch_size=dataset.batch_size,
            collate_fn=self._get_collator_with_removed_columns(self.data_collator, "Training"),
            num_workers=args.dataloader_num_workers,
            pin_memory=args.dataloader_pin_memory and torch.cuda.is_available(),
            persistent_workers=args.dataloader_persistent_workers,
            prefetch_factor=args.dataloader_prefetch_factor,
            drop_last=args.dataloader_drop_last,
            generator=torch.Generator(),
        )
        self._streaming = _Batches(dataset, loader, (args.seed, args.process_index))
        self.pop_callback(_Resume)  # type: ignore[no-untyped-call]
        self.add_callback(_Resume())  # type: ignore[no-untyped-call]
        return _Outer(self._streaming, None, collate_fn=_as_it_is, generator=torch.Generator())

    def _check(self, dataset: StreamingDataset) -> None:
        # Trainer's size can change, such as when it looks for one that fits the memory.
        if dataset.batch_size in (None, vars(dataset).get("_trainers_batch_size")):
            dataset.batch_size = vars(dataset)["_trainers_batch_size"] = self._train_batch_size
        job = dataset._job()
        nodes, ranks_per_node, batch_size = job.shape()
        if batch_size != self._train_batch_size:
            raise ValueError(
                f"the data set has batches of {batch_size}, and Trainer of "
                f"{self._train_batch_size}: leave out the data set's `batch_size`"
            )
        step = batch_size * self.args.gradient_accumulation_steps
        ranks = self.get_total_train_batch_size(self.args) // step
        if nodes * ranks_per_node != ranks:
            raise ValueError(
                f"the data set is shared among {nodes * ranks_per_node} ranks, but Trainer has "
                f"{ranks} data-parallel ones: set its `replication`, or its `rank` and `world_size`"
            )
        _check_even(dataset, self.args.dataloader_drop_last)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> DataLoader[Any]:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        named = self.eval_dataset[dataset] if isinstance(dataset, str) else dataset  # type: ignore[index]
        if not isinstance(named, StreamingDataset):
            return super().get_eval_dataloader(eval_dataset)
        # accelerate keeps every loader, so a new one each time would leave its workers behind.
        loaders: dict[Any, DataLoader[Any]] = vars(self).setdefault("_streaming_loaders", {})
        if named not in loaders:
            loaders[named] = self.get_test_dataloader(named)
        loader: DataLoader[Any] = loaders[named]
        return loader

    def get_test_dataloader(self, test_dataset: Any) -> DataLoader[Any]:
        is_ours = isinstance(test_dataset, StreamingDataset)
        return super().get_test_dataloader(_ById(test_dataset) if is_ours else test_dataset)

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        if self._streaming:
            saved: Any = self.state.stateful_callbacks
            saved[_KEY] = self._streaming.loader.state_dict()
        super()._save_checkpoint(*args, **kwargs)  # type: ignore[no-untyped-call]


class StreamingTrainer(StreamingTrainerMixin, Trainer):
    """`Trainer`, with `StreamingTrainerMixin`."""


class _Batches(IterableDataset[Any]):
    """On a resume, Trainer discards the batches that it has had. It gets placeholders for them."""

    def __init__(
        self, dataset: StreamingDataset, loader: StreamingDataLoader, seeds: tuple[int, int]
    ) -> None:
        self.dataset, self.loader, self._seeds = dataset, loader, seeds
        self._placeholders = 0

    def __len__(self) -> int:
        # Trainer counts examples by this, and batches by its loader's.
        return self.dataset.epoch_size

    def __iter__(self) -> Iterator[Any]:
        placeholders, self._placeholders = self._placeholders, 0
        yield from [None] * placeholders
        # A generator of its own leaves alone the one that dropout uses.
        assert self.loader.generator is not None
        self.loader.generator.manual_seed(
            hash((*self._seeds, self.dataset.next_epoch, placeholders))
        )
        yield from self.loader

    def resume(self, saved: dict[str, Any] | None, step: int, accumulation: int) -> None:
        dataset = self.dataset
        if saved:
            dataset.load_state_dict(saved)
            _check_even(dataset, self.loader.drop_last)
        epoch, steps = divmod(step, max(1, -(-len(self.loader) // accumulation)))
        self._placeholders = steps * accumulation
        dataset.set_epoch(epoch)
        if not saved and steps:
            own = self._placeholders * (dataset.batch_size or 1)
            consumed = dataset._rank.consumed_by_all(dataset._job(), own)
            dataset.load_state_dict(dataset.state_dict(0, True) | {"sample_in_epoch": consumed})
        start = dataset._rank.shared().next()
        left = dataset._job().batches(start, self.loader.drop_last)
        # An epoch that began before shards were added is shorter than those that Trainer expects.
        is_in_step = start.leaves_out_shards or self._placeholders + left == len(self.loader)
        if start.epoch != epoch or not is_in_step:
            raise ValueError(
                f"the checkpoint's step {step} is another place in the data than it was when "
                "saved: resume with the same global batch size and the same data"
            )


class _Outer(DataLoader[Any]):
    dataset: _Batches

    def __len__(self) -> int:
        return len(self.dataset.loader)

    def set_epoch(self, epoch: int) -> None:
        self.dataset.dataset.set_epoch(epoch)


class _Resume(TrainerCallback):
    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if isinstance(loader := given["train_dataloader"], _Outer):
            saved, accumulation = (
                state.stateful_callbacks.get(_KEY),
                args.gradient_accumulation_steps,
            )
            loader.dataset.resume(saved, state.global_step, accumulation)


class _ById(Dataset[Any]):
    """Trainer's metrics are exact only for a data set that it can index and share out itself."""

    def __init__(self, dataset: StreamingDataset) -> None:
        self._dataset = dataset
        self._ids: Any = range(dataset.num_samples)
        if any(stream.repeat != 1 for stream in dataset.streams):
            self._ids = dataset._any_job().sequence(dataset._rank.shared().next())

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, at: int) -> Any:
        return self._dataset[self._ids[at]]


def _check_even(dataset: StreamingDataset, drop_last: bool) -> None:
    start = dataset._rank.shared().next()
    if not all(dataset._job().is_even(where, drop_last) for where in [start, start.rewound()]):
        raise ValueError(
            "ranks would get unequal numbers of batches, and wait for each other for ever: train "
            "without `evaluation` and `device_per_stream`, and resume on a number of nodes that "
            "divides `num_canonical_nodes`, or is a multiple of it"
        )


def _as_it_is(batch: Any) -> Any:
    return batch


def _on_any_cpu(storage: Any, location: str) -> Any:
    return storage if location.startswith("cpu:") else None


# On CPU ranks, Trainer loads its checkpoints onto the device `cpu:0`, which torch doesn't know.
torch.serialization.register_package(99, lambda _: None, _on_any_cpu)

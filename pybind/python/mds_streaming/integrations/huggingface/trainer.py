"""Hugging Face's `Trainer`, for data sets that share themselves out among ranks."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import DataLoader

from mds_streaming.base.util import get_import_exception_message
from mds_streaming.dataset.batches import has_lanes, is_one_to_one
from mds_streaming.dataset.streaming_dataset import StreamingDataset
from mds_streaming.integrations.huggingface import evaluation
from mds_streaming.integrations.huggingface.trainer_loader import (
    TrainerBatches,
    TrainerLoader,
    as_it_is,
    check_even,
)
from mds_streaming.loader import batch_options
from mds_streaming.loader.dataloader import StreamingDataLoader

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

    It also takes the options of `StreamingDataset.batches`, as a `StreamingDataLoader` does. With
    one such as `transforms` or `pack`, Rust collates, for evaluation too, unless a `data_collator`
    is given. `max_steps` stands for `steps`.
    """

    _streaming: TrainerBatches | None = None
    _batch_options: Mapping[str, Any] = {}
    _loader_options: Mapping[str, Any] = {}
    _has_collator = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._batch_options = batch_options.take(kwargs, batch_options.OF_THE_PIPELINE)
        of_loader = self._loader_options = batch_options.take(kwargs, batch_options.OF_ANY_LOADER)
        if "steps" in self._batch_options:
            raise ValueError("a trainer counts its own steps: set `max_steps`, and not `steps`")
        has_collator = kwargs.get("data_collator", args[2] if args[2:] else None) is not None
        self._has_collator = has_collator or "collate_fn" in of_loader
        if self._has_collator and "pack" in self._batch_options:
            raise ValueError("`pack` makes a batch's arrays itself, so it takes no `data_collator`")
        if "collate_fn" in of_loader:
            if has_collator:
                raise ValueError("`collate_fn` and `data_collator` are the same: give only one")
            kwargs["data_collator"] = of_loader.pop("collate_fn")
        #: For each data set, what TRL would have done to its samples beforehand.
        self._preparations: dict[StreamingDataset, Callable[[Any], Any]] = {}
        self._initialize(*args, **kwargs)
        # Evaluation and Trainer's own checks go by its arguments.
        if "workers" in self._batch_options:
            self.args.dataloader_num_workers = self._batch_options["workers"]
        if "drop_last" in of_loader:
            self.args.dataloader_drop_last = of_loader.pop("drop_last")

    def _initialize(self, *args: Any, **kwargs: Any) -> None:
        if not any(kind.__module__.startswith("trl.") for kind in type(self).__mro__):
            super().__init__(*args, **kwargs)
            return
        given = inspect.signature(super().__init__).bind(*args, **kwargs)
        datasets = {name: given.arguments.get(name) for name in ["train_dataset", "eval_dataset"]}
        given.arguments.update(
            {name: self._stand_in(own) for name, own in datasets.items() if own is not None}
        )
        super().__init__(*given.args, **given.kwargs)
        for name, dataset in datasets.items():
            setattr(self, name, self._take_back(dataset, getattr(self, name)))

    def _stand_in(self, dataset: Any) -> Any:
        if type(dataset) is dict:
            return {name: self._stand_in(own) for name, own in dataset.items()}
        if not isinstance(dataset, StreamingDataset):
            return dataset
        sample = {"input_ids": [0], "labels": [0]} if self._batch_options else dataset[0]
        return import_module("mds_streaming.integrations.huggingface.trl").StandIn([sample])

    def _take_back(self, dataset: Any, prepared: Any) -> Any:
        if type(dataset) is dict:
            return {name: self._take_back(own, prepared[name]) for name, own in dataset.items()}
        if not isinstance(dataset, StreamingDataset):
            return prepared
        self._preparations[dataset] = prepared.preparation
        return dataset

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        """TRL calls this also for a data set that is passed to `evaluate`."""
        prepared = super()._prepare_dataset(self._stand_in(dataset), *args, **kwargs)  # type: ignore[misc]
        return self._take_back(dataset, prepared)

    def get_train_dataloader(self) -> DataLoader[Any]:
        dataset = self.train_dataset
        args = self.args
        if not isinstance(dataset, StreamingDataset):
            if names := [*self._batch_options, *self._loader_options]:
                raise TypeError(f"{names} need a StreamingDataset to train on")
            return super().get_train_dataloader()
        self._check(dataset)
        if self.eval_dataset is not None and args.eval_strategy != "no":
            evaluation.check_options(self._batch_options)
        # Skipping is free, and without it gradient accumulation would be out of step.
        args.ignore_data_skip = False
        # transformers 5 has these two.
        unordered: Any = {} if getattr(args, "dataloader_in_order", True) else {"in_order": False}
        context = getattr(args, "dataloader_multiprocessing_context", None)
        options = {"multiprocessing_context": context if args.dataloader_num_workers else None}
        loader = StreamingDataLoader(
            dataset,
            batch_size=dataset.batch_size,
            num_workers=args.dataloader_num_workers,
            pin_memory=args.dataloader_pin_memory and torch.cuda.is_available(),
            persistent_workers=args.dataloader_persistent_workers,
            prefetch_factor=args.dataloader_prefetch_factor,
            drop_last=args.dataloader_drop_last,
            generator=torch.Generator(),
            **{**options, **self._loader_options},
            **unordered,
            **self._collation(dataset),
        )
        for_model = self._for_model if self._batch_options and not self._has_collator else as_it_is
        self._streaming = TrainerBatches(
            dataset, loader, (args.seed, args.process_index), for_model
        )
        self.pop_callback(_Resume)
        self.add_callback(_Resume())
        return TrainerLoader(self._streaming)

    def _collation(self, dataset: StreamingDataset) -> Mapping[str, Any]:
        options = self._batch_options
        if not options or self._has_collator:
            collate = self._get_collator_with_removed_columns(self.data_collator, "Training")
            # With the pipeline, its transforms do what TRL would have.
            if not options and (prepare := self._preparations.get(dataset)):
                collate = partial(_prepare_and_collate, prepare, collate)
            options = {**options, "collate_fn": collate}
        if not has_lanes(options):
            return options
        accumulation = self.args.gradient_accumulation_steps
        if self.args.max_steps <= 0 and not is_one_to_one(options):
            raise ValueError(
                "the number of packed or filtered batches isn't known beforehand: set `max_steps`"
            )
        if self.args.max_steps <= 0:
            per_epoch = dataset._job().bucketed_batches(
                dataset._rank.shared().next(), self.args.dataloader_drop_last
            )
            self.args.max_steps = math.ceil(self.args.num_train_epochs * per_epoch / accumulation)
        return {**options, "steps": self.args.max_steps * accumulation}

    @cached_property
    def _model_inputs(self) -> list[str]:
        """What the model takes. TRL's own list is of the columns that its collator takes."""
        self._set_signature_columns_if_needed()
        of_subclass: Any = self._signature_columns
        self._signature_columns = None
        Trainer._set_signature_columns_if_needed(self)
        of_model: Any = self._signature_columns
        self._signature_columns = of_subclass
        return [*of_model, *of_subclass]

    def _for_model(self, batch: dict[str, Any]) -> dict[str, Any]:
        accepted = self._model_inputs
        if "sequence_id" in batch and "pack" in self._batch_options:
            if "position_ids" not in accepted:
                raise ValueError(
                    "the model takes no `position_ids`, so it can't tell packed documents apart"
                )
            # Only without a cache do Hugging Face's models keep attention within each document.
            batch["use_cache"] = False
        if not self.args.remove_unused_columns:
            return batch
        return {name: value for name, value in batch.items() if name in accepted}

    def _check(self, dataset: StreamingDataset) -> None:
        parallelism = getattr(self.accelerator, "parallelism_config", None)
        if getattr(parallelism, "sp_backend", None) == "deepspeed" and getattr(
            parallelism, "sp_enabled", False
        ):
            raise NotImplementedError(
                "DeepSpeed Ulysses wraps the loader in one of its own, through which a resume "
                "can't be made exact. Use context parallelism (`cp_size`) with `replication`"
            )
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
        check_even(dataset, self.args.dataloader_drop_last)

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
        if not isinstance(test_dataset, StreamingDataset):
            return super().get_test_dataloader(test_dataset)
        if not self._batch_options:
            return super().get_test_dataloader(
                evaluation.Samples(test_dataset, self._preparations.get(test_dataset))
            )
        accepted = self._model_inputs if self.args.remove_unused_columns else None
        # The loader keeps the collator that it is made with, so the attribute can go back.
        collator: Any = self.data_collator
        options = dict(self._batch_options)
        if self._has_collator:
            options["collate_fn"] = self._get_collator_with_removed_columns(collator, "Evaluation")
        self.data_collator = evaluation.BatchOfIds(test_dataset, options, accepted)
        try:
            return super().get_test_dataloader(evaluation.Ids(test_dataset, options.get("where")))
        finally:
            self.data_collator = collator

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        if self._streaming:
            saved: Any = self.state.stateful_callbacks
            saved[_KEY] = self._streaming.loader.state_dict(all_ranks=True)
        super()._save_checkpoint(*args, **kwargs)


class StreamingTrainer(StreamingTrainerMixin, Trainer):
    """`Trainer`, with `StreamingTrainerMixin`."""


class _Resume(TrainerCallback):
    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if isinstance(loader := given["train_dataloader"], TrainerLoader):
            saved = state.stateful_callbacks.get(_KEY)
            loader.dataset.resume(saved, state.global_step, args.gradient_accumulation_steps)


def _prepare_and_collate(
    prepare: Callable[[Any], Any], collate: Callable[[Any], Any], samples: Any
) -> Any:
    return collate(prepare(samples))


def _on_any_cpu(storage: Any, location: str) -> Any:
    return storage if location.startswith("cpu:") else None


# On CPU ranks, Trainer loads its checkpoints onto the device `cpu:0`, which torch doesn't know.
torch.serialization.register_package(99, lambda _: None, _on_any_cpu)

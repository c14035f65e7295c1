"""Hugging Face's `Trainer`, for data sets that share themselves out among ranks."""

import math
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader
from transformers import Trainer, TrainerCallback

from mds_streaming.dataset.batches import has_lanes, is_one_to_one
from mds_streaming.dataset.padding import IS_PADDING
from mds_streaming.dataset.streaming_dataset import StreamingDataset
from mds_streaming.integrations.huggingface import checkpoint, filler, overrides
from mds_streaming.integrations.huggingface.checkpoint import Decisions
from mds_streaming.integrations.huggingface.evaluation import EvaluationMixin
from mds_streaming.integrations.huggingface.groups import Groups
from mds_streaming.integrations.huggingface.media import Media
from mds_streaming.integrations.huggingface.packed_training import PackingMixin
from mds_streaming.integrations.huggingface.rows import RowReader
from mds_streaming.integrations.huggingface.trainer_loader import (
    TrainerBatches,
    TrainerLoader,
    check_even,
)
from mds_streaming.integrations.huggingface.weights import WeightsMixin
from mds_streaming.loader.dataloader import StreamingDataLoader


class StreamingTrainerMixin(EvaluationMixin, PackingMixin, WeightsMixin):
    """Put it before any subclass of `Trainer`: `class Mine(StreamingTrainerMixin, SFTTrainer)`.

    Each sample is trained on once an epoch, and a resume reads no skipped sample. Data sets of
    other kinds are left to `Trainer`.

    It also takes the options of `StreamingDataset.batches`, as a `StreamingDataLoader` does. With
    one such as `transforms` or `pack`, Rust collates, for evaluation too, unless a `data_collator`
    is given. `max_steps` stands for `steps`.

    Args:
        attend_across_documents: Whether the model reads each packed row as one text. Otherwise it
            is tried at the start, and refused unless it keeps the documents apart.
    """

    _streaming: TrainerBatches | None = None
    _groups: Groups | None = None
    _checkpoint: str | None = None
    _decisions: Decisions
    _media: Media

    def __init__(self, *args: Any, attend_across_documents: bool = False, **kwargs: Any) -> None:
        self._take_options(args, kwargs)
        if attend_across_documents and "pack" not in self._batch_options:
            raise ValueError("`attend_across_documents` counts only with `pack`")
        self._attends_across_documents = attend_across_documents
        # Such a trainer may fail on our data set before it ever asks for a loader.
        if isinstance(self._given("train_dataset", args, kwargs), StreamingDataset):
            overrides.check_for_training(type(self))
        self._initialize(*args, **kwargs)
        # Evaluation and Trainer's own checks go by its arguments.
        if "workers" in self._batch_options:
            self.args.dataloader_num_workers = self._batch_options["workers"]
        if "drop_last" in self._loader_options:
            self.args.dataloader_drop_last = self._loader_options.pop("drop_last")

    def _inner_training_loop(self, batch_size: int | None = None, **given: Any) -> Any:  # type: ignore[override]
        self._checkpoint = given.get("resume_from_checkpoint")
        return super()._inner_training_loop(batch_size, **given)

    def get_train_dataloader(self) -> DataLoader[Any]:
        given, args = self.train_dataset, self.args
        if not isinstance(given, StreamingDataset):
            if names := [*self._batch_options, *self._loader_options]:
                raise TypeError(f"{names} need a StreamingDataset to train on")
            return super().get_train_dataloader()
        self._check_trainer()
        # Skipping is free, and without it gradient accumulation would be out of step.
        args.ignore_data_skip = False
        saved = checkpoint.read_decisions(self._checkpoint)
        self._decisions = Decisions()
        if self._is_trl(*overrides.WITH_GROUPS):
            self._groups = Groups.of(self, self._data_parallel_ranks())
            self._groups.give_all_ranks(given)
        self._fit_dataset(given)
        dataset = given
        if self._can_filter_ahead(given) and (
            saved.is_filtered_ahead if saved else self._is_worth_filtering_ahead(given)
        ):
            dataset, self._decisions.is_filtered_ahead = self._filtered(given), True
        loader = self._loader(dataset, self._pipeline_options(given, saved))
        check_even(dataset, loader.drop_last)
        if self._counts_epochs(saved):
            self._fix_epoch_steps(loader, saved)
        seeds, repeats = (args.seed, args.process_index), 1
        if self._groups:
            seeds, repeats = (args.seed, 0), self._groups.repeats
        self._streaming = TrainerBatches(dataset, loader, seeds, self._for_model, repeats)
        if not self._streaming.per_epoch():
            raise ValueError(f"{dataset.epoch_size} samples are too few for one whole batch")
        self.pop_callback(_Resume)
        self.add_callback(_Resume(self))
        return TrainerLoader(self._streaming)

    def _check_trainer(self) -> None:
        overrides.check_for_training(type(self))
        overrides.check_sampling(self.args)
        parallelism = getattr(self.accelerator, "parallelism_config", None)
        if getattr(parallelism, "sp_backend", None) == "deepspeed" and getattr(
            parallelism, "sp_enabled", False
        ):
            raise NotImplementedError(
                "DeepSpeed Ulysses wraps the loader in one of its own, through which a resume "
                "can't be made exact. Use context parallelism (`cp_size`) with `replication`"
            )

    def _data_parallel_ranks(self) -> int:
        of_rank = self._train_batch_size * self.args.gradient_accumulation_steps
        return int(self.get_total_train_batch_size(self.args) // of_rank)

    def _fit_dataset(self, dataset: StreamingDataset) -> None:
        size = self._groups.prompts if self._groups else self._train_batch_size
        # Trainer's size can change, such as when it looks for one that fits the memory.
        if dataset.batch_size in (None, vars(dataset).get("_trainers_batch_size")):
            dataset.batch_size = vars(dataset)["_trainers_batch_size"] = size
        nodes, ranks_per_node, batch_size = dataset._job().shape()
        if batch_size != size:
            raise ValueError(
                f"the data set has batches of {batch_size}, and Trainer of {size}: leave out the "
                "data set's `batch_size`"
            )
        ranks = 1 if self._groups else self._data_parallel_ranks()
        if nodes * ranks_per_node != ranks:
            raise ValueError(
                f"the data set is shared among {nodes * ranks_per_node} ranks, but Trainer has "
                f"{ranks} data-parallel ones: set its `replication`, or its `rank` and `world_size`"
            )

    def _loader(self, dataset: StreamingDataset, options: Mapping[str, Any]) -> StreamingDataLoader:
        args = self.args
        # transformers 5 has this argument. With groups, all ranks need the same order.
        is_in_order = getattr(args, "dataloader_in_order", True) or self._groups
        unordered: Any = {} if is_in_order else {"in_order": False}
        workers = self._workers if args.dataloader_num_workers else {}
        return StreamingDataLoader(
            dataset,
            batch_size=dataset.batch_size,
            pin_memory=args.dataloader_pin_memory and torch.cuda.is_available(),
            persistent_workers=args.dataloader_persistent_workers,
            prefetch_factor=args.dataloader_prefetch_factor,
            # TRL generates for whole batches only.
            drop_last=args.dataloader_drop_last or self._groups is not None,
            generator=torch.Generator(),
            **{**workers, **self._loader_options},
            **unordered,
            **options,
        )

    def _counts_epochs(self, saved: Decisions | None) -> bool:
        """Whether rows that can't be counted ahead come in real epochs, and not as one stretch."""
        collating = {} if self._collates_in_rust else {"collate_fn": self.data_collator}
        if is_one_to_one(self.train_dataset, {**self._batch_options, **collating}):
            return False
        is_by_epochs = self.args.max_steps <= 0 or "epoch_steps" in self._batch_options
        if saved and not saved.epoch_steps and is_by_epochs:
            raise ValueError("the checkpoint's run had no whole epochs: set `max_steps`, as it did")
        return bool(saved.epoch_steps) if saved else is_by_epochs

    def _pipeline_options(self, dataset: StreamingDataset, saved: Decisions | None) -> Any:
        args, options = self.args, dict(self._batch_options)
        counts_epochs = self._counts_epochs(saved)
        if not self._collates_in_rust:
            options["collate_fn"] = self._collator(dataset, counts_epochs and not self._groups)
        self._media = Media.of(dataset, options)
        if self._media.arrays and self._collates_in_rust and args.n_gpu > 1:
            raise ValueError("`nn.DataParallel` can't share a batch's images out: use torchrun")
        if "pack" in options:
            options["pack"] = self._pack_for_model(options["pack"])
        elif self._collates_in_rust:
            options = self._media.with_offsets(options)
        if counts_epochs or not has_lanes(dataset, options):
            return options
        accumulation = args.gradient_accumulation_steps
        repeats = self._groups.repeats if self._groups else 1
        if args.max_steps <= 0:
            start = dataset._rank.shared().next()
            per_epoch = dataset._job().bucketed_batches(start, args.dataloader_drop_last) * repeats
            args.max_steps = math.ceil(args.num_train_epochs * per_epoch / accumulation)
        return options | {"steps": math.ceil(args.max_steps * accumulation / repeats)}

    def _collator(self, dataset: StreamingDataset, has_padding: bool) -> Any:
        collate = self._get_collator_with_removed_columns(self.data_collator, "Training")
        preparation = self._preparations.get(dataset)
        if not (preparation or has_padding):
            return collate
        spare = None
        if preparation and preparation.drops:
            spare = RowReader(dataset, self._batch_options, preparation).first_row()
        return filler.Collator(collate, preparation, spare, has_padding)

    def _fix_epoch_steps(self, loader: StreamingDataLoader, saved: Decisions | None) -> None:
        """Epochs differ by the shuffle, but Trainer needs one number, of whole optimizer steps."""
        args, options = self.args, loader._batch_options
        dataset: Any = loader.dataset
        if dataset._evaluation is True and "pack" not in options:
            raise ValueError(
                "`evaluation=True` leaves out the rows that even an epoch's last batches out, so "
                "ranks might wait for each other for ever: train without it"
            )
        rows = self.get_total_train_batch_size(args)
        if saved and saved.step_rows != rows:
            raise ValueError(
                f"the checkpoint's epochs are counted in steps of {saved.step_rows} rows, and "
                f"these have {rows}: keep the product of ranks, batch size and accumulation"
            )
        # A generation's batches are one of the loader's.
        per_step = 1 if self._groups else args.gradient_accumulation_steps
        if saved and saved.epoch_steps:
            steps = saved.epoch_steps
        elif "epoch_steps" in options:
            steps = math.ceil(options["epoch_steps"] / per_step)
        else:
            epochs = range(math.ceil(args.num_train_epochs))
            needed = dataset.steps_in_epochs(epochs, **loader._options_of_batches(dataset))
            steps = math.ceil(max(needed) / per_step)
        self._decisions.epoch_steps, self._decisions.step_rows = steps, rows
        loader._batch_options = {**options, "epoch_steps": steps * per_step}

    def _for_model(self, batch: Any) -> Any:
        if self._groups:
            return self._groups.copies(batch)
        if self._collates_in_rust and (self.is_fsdp_enabled or self.is_deepspeed_enabled):
            self._media.warn_if_absent(batch)
        if "pack" in self._batch_options:
            return self._packed_for_model(batch)
        if self._decisions.epoch_steps and self._collates_in_rust:
            batch = filler.without_padding(batch)
        elif self._decisions.epoch_steps and isinstance(batch, MutableMapping):
            batch.pop(IS_PADDING, None)
        if self._collates_in_rust:
            batch = self._media.for_model(batch)
        if self._collates_in_rust and self.args.remove_unused_columns:
            accepted = {*self._model_inputs, filler.FILLER}
            batch = {name: value for name, value in batch.items() if name in accepted}
        return filler.uncounted(batch)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        if not (isinstance(inputs, Mapping) and filler.FILLER in inputs):
            return super().training_step(model, inputs, num_items_in_batch)
        if num_items_in_batch is not None:
            # The step may have nothing but fillers.
            num_items_in_batch = torch.as_tensor(num_items_in_batch).clamp(min=1)
        with filler.zero_loss(self):
            return super().training_step(model, inputs[filler.FILLER], num_items_in_batch)

    def _resume(self) -> None:
        assert self._streaming is not None
        accumulation = self.args.gradient_accumulation_steps
        saved = checkpoint.state_in(self.state)
        batches = self._streaming.resume(saved, self.state.global_step, accumulation)
        if self._groups:
            self._groups.resume(self, self._checkpoint, batches)

    def _save_checkpoint(self, model: Any, trial: Any, *args: Any, **kwargs: Any) -> None:
        if self._streaming:
            checkpoint.keep(self.state, self._streaming.state_dict(), self._decisions)
        if self._groups:
            folder = f"checkpoint-{self.state.global_step}"
            self._groups.save(self, Path(self._get_output_dir(trial), folder))
        super()._save_checkpoint(model, trial, *args, **kwargs)


class StreamingTrainer(StreamingTrainerMixin, Trainer):
    """`Trainer`, with `StreamingTrainerMixin`."""


class _Resume(TrainerCallback):
    def __init__(self, trainer: StreamingTrainerMixin) -> None:
        self._trainer = trainer

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if isinstance(given["train_dataloader"], TrainerLoader):
            self._trainer._resume()


def _on_any_cpu(storage: Any, location: str) -> Any:
    return storage if location.startswith("cpu:") else None


# On CPU ranks, Trainer loads its checkpoints onto the device `cpu:0`, which torch doesn't know.
torch.serialization.register_package(99, lambda _: None, _on_any_cpu)

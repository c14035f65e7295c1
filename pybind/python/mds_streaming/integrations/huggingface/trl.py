"""TRL's trainers: noting how they prepare a data set, and leaving out what they drop."""

import inspect
from importlib import import_module
from typing import Any

import numpy as np

from mds_streaming.dataset import by_id
from mds_streaming.dataset.streaming_dataset import StreamingDataset
from mds_streaming.integrations.huggingface.options import FOR_ARRAYS, OptionsMixin
from mds_streaming.integrations.huggingface.preparation import Preparation
from mds_streaming.integrations.huggingface.rows import RowReader, count_rows

#: So many samples are read before training, however few of them the run needs.
_FEW_SAMPLES = 100_000


class TrlMixin(OptionsMixin):
    #: For each data set, what TRL would have done to its samples beforehand.
    _preparations: dict[StreamingDataset, Preparation]

    def _initialize(self, *args: Any, **kwargs: Any) -> None:
        self._preparations = {}
        if not self._is_trl():
            super().__init__(*args, **kwargs)
            return
        if self._collates_in_rust and not self._is_trl("SFTTrainer"):
            raise ValueError(
                f"{type(self).__name__} needs the batches of its own collator, so it takes no "
                f"{sorted(self._batch_options.keys() & FOR_ARRAYS)}"
            )
        given = inspect.signature(super().__init__).bind(*args, **kwargs)
        config: Any = given.arguments.get("args")
        if self._replaces_preparation and getattr(config, "assistant_only_loss", False):
            raise ValueError(
                "your transforms make the labels here, and not TRL, so leave out "
                "`assistant_only_loss`: `Chat` trains on the assistant's answers by default"
            )
        datasets = {name: given.arguments.get(name) for name in ["train_dataset", "eval_dataset"]}
        given.arguments.update(
            {name: self._stand_in(own) for name, own in datasets.items() if own is not None}
        )
        # GRPO turns workers off for an iterable data set, since they would break up its groups.
        is_ours = isinstance(datasets["train_dataset"], StreamingDataset)
        workers = config.dataloader_num_workers if config and is_ours else 0
        if workers:
            config.dataloader_num_workers = 0
        super().__init__(*given.args, **given.kwargs)
        if workers:
            config.dataloader_num_workers = self.args.dataloader_num_workers = workers
        for name, dataset in datasets.items():
            setattr(self, name, self._take_back(dataset, getattr(self, name)))

    @property
    def _replaces_preparation(self) -> bool:
        """Whether the user's own options go all the way from a sample to a batch."""
        has_transforms = "transforms" in self._batch_options and self._is_trl("SFTTrainer")
        return self._collates_in_rust or (self._has_collator and has_transforms)

    def _stand_in(self, dataset: Any) -> Any:
        if type(dataset) is dict:
            return {name: self._stand_in(own) for name, own in dataset.items()}
        if not isinstance(dataset, StreamingDataset):
            return dataset
        if self._replaces_preparation:
            sample = {"input_ids": [0], "labels": [0]}
        else:
            sample = RowReader(dataset, self._batch_options).first_row()
        return import_module("mds_streaming.integrations.huggingface.stand_in").StandIn.of(sample)

    def _take_back(self, dataset: Any, prepared: Any) -> Any:
        if type(dataset) is dict:
            return {name: self._take_back(own, prepared[name]) for name, own in dataset.items()}
        if not isinstance(dataset, StreamingDataset):
            return prepared
        if not self._replaces_preparation:
            self._preparations[dataset] = prepared.preparation
        return dataset

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        """TRL calls this also for a data set that is passed to `evaluate`."""
        prepared = super()._prepare_dataset(self._stand_in(dataset), *args, **kwargs)  # type: ignore[misc]
        return self._take_back(dataset, prepared)

    def _count_rows(self, reader: RowReader, ids: Any) -> Any:
        workers = self._workers
        processes = getattr(self.args, "dataset_num_proc", None) or 0
        workers["num_workers"] = max(workers["num_workers"], processes)
        return count_rows(reader, ids, self.accelerator, workers, bool(self.args.disable_tqdm))

    def _can_filter_ahead(self, dataset: StreamingDataset) -> bool:
        preparation = self._preparations.get(dataset)
        is_changed = self._batch_options.keys() & {"transforms", "where"}
        return bool(preparation and preparation.drops and not is_changed) and by_id.can_narrow(
            dataset
        )

    def _is_worth_filtering_ahead(self, dataset: StreamingDataset) -> bool:
        """A short run on a huge data set would spend most of its time on that."""
        of_run = self.args.max_steps * self.get_total_train_batch_size(self.args)
        return self.args.max_steps <= 0 or dataset.num_samples <= max(of_run, _FEW_SAMPLES)

    def _filtered(self, dataset: StreamingDataset) -> StreamingDataset:
        """Without the samples that TRL drops, so that batches and steps are as many as its own."""
        reader = RowReader(dataset, self._batch_options, self._preparations[dataset])
        kept = np.flatnonzero(self._count_rows(reader, range(dataset.num_samples)))
        return (
            dataset if len(kept) == dataset.num_samples else by_id.narrowed(dataset, kept.tolist())
        )

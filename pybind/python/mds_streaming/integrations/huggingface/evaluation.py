"""Evaluation under Hugging Face's `Trainer`, which reads by id."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from mds_streaming.dataset import hooks
from mds_streaming.dataset.batches import Pack, Pad, describe_batches, is_one_to_one, tensor_maker
from mds_streaming.dataset.by_id import ById
from mds_streaming.dataset.streaming_dataset import StreamingDataset
from mds_streaming.loader import batch_options

_IGNORED = -100


class Ids(Dataset[int]):
    """Trainer's metrics are exact only for a data set that it can index and share out itself."""

    def __init__(self, dataset: StreamingDataset, where: str | None = None) -> None:
        self._dataset = dataset
        self._ids: Any = range(dataset.num_samples)
        if any(stream.repeat != 1 for stream in dataset.streams):
            self._ids = ById(dataset).ids_of_epoch()
        if where is not None:
            self._ids = ById(dataset).ids_where(list(self._ids), where)

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, at: int) -> Any:
        return int(self._ids[at])


class Samples(Ids):
    def __init__(self, dataset: StreamingDataset, prepare: Callable[[Any], Any] | None) -> None:
        super().__init__(dataset)
        self._prepare = prepare

    def __getitem__(self, at: int) -> Any:
        sample = self._dataset[self._ids[at]]
        return self._prepare([sample])[0] if self._prepare else sample


def check_options(options: Mapping[str, Any]) -> None:
    if not is_one_to_one({"transforms": options.get("transforms")}):
        raise ValueError(
            "Trainer's evaluation counts one row for each sample, so it takes no generator among "
            "the `transforms`: evaluate in a loop over `batches`, with `evaluation=True`"
        )


class BatchOfIds:
    """Collates as training does. But metrics need a row for each sample, so nothing is packed."""

    def __init__(
        self, dataset: StreamingDataset, options: Mapping[str, Any], accepted: Sequence[str] | None
    ) -> None:
        hooks.check_for_batches(dataset)
        self._dataset = dataset
        self._accepted = accepted
        self._pack: Pack | None = options.get("pack")
        # Trainer's own workers call this.
        self._given = {**batch_options.DEFAULTS, **options, "workers": 0}
        self._given |= {"bucket": None, "where": None}
        check_options(options)
        self._given |= {"pad": None} if "collate_fn" in options else {"tensors": "torch"}
        if self._pack:
            self._given["pad"] = self._padding_for(self._pack)

    def _padding_for(self, pack: Pack) -> dict[str, Pad]:
        padding = {pack.column: Pad(pack.pad, max_length=pack.length)}
        if hooks.reads_plainly(self._dataset) and "labels" in ById(self._dataset).stored_columns():
            padding["labels"] = Pad(_IGNORED, max_length=pack.length, mask=None)
        return padding

    def __call__(self, ids: Sequence[int]) -> dict[str, Any]:
        dataset = self._dataset
        options = describe_batches(dataset, self._given) | {"pack": None}
        batch = ById(dataset).batch(ids, options)
        if options["collate_fn"] is not None:
            return batch
        if self._pack:
            batch = _as_in_packing(batch, self._pack.column)
        to_tensor = tensor_maker(options)
        return {
            name: to_tensor(name, value) if to_tensor and isinstance(value, np.ndarray) else value
            for name, value in batch.items()
            if self._accepted is None or name in self._accepted
        }


def _as_in_packing(batch: dict[str, Any], column: str) -> dict[str, Any]:
    input_ids = batch[column].astype(np.int64)
    mask = batch["attention_mask"]
    prefix = column.removesuffix("input_ids") if column.endswith("input_ids") else f"{column}_"
    labels = batch.get(f"{prefix}labels", batch.get("labels", input_ids)).astype(np.int64)
    labels[mask == 0] = _IGNORED
    return {"input_ids": input_ids, "attention_mask": mask, "labels": labels}

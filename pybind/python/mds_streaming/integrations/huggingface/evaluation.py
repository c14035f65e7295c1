"""Evaluation under Hugging Face's `Trainer`, which reads by id."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from accelerate.utils import gather_object
from torch.utils.data import DataLoader

from mds_streaming.dataset import hooks
from mds_streaming.dataset.by_id import ById
from mds_streaming.dataset.streaming_dataset import StreamingDataset
from mds_streaming.integrations.huggingface import overrides
from mds_streaming.integrations.huggingface.evaluation_rows import (
    Arrays,
    Pieces,
    Places,
    Samples,
    collate_for_model,
)
from mds_streaming.integrations.huggingface.filler import IGNORED, has_token_labels
from mds_streaming.integrations.huggingface.rows import RowReader
from mds_streaming.integrations.huggingface.trl import TrlMixin


@dataclass
class _TokenLoss:
    """The sum of this rank's tokens' losses, and their number."""

    sums: torch.Tensor
    #: Which share of each global batch this rank gets.
    share: int


class EvaluationMixin(TrlMixin):
    _token_loss: _TokenLoss | None = None

    def get_eval_dataloader(self, eval_dataset: Any = None) -> DataLoader[Any]:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        named = self.eval_dataset[dataset] if isinstance(dataset, str) else dataset  # type: ignore[index]
        if not isinstance(named, StreamingDataset):
            return super().get_eval_dataloader(eval_dataset)
        overrides.check_for_evaluation(type(self))
        # accelerate keeps every loader, so a new one each time would leave its workers behind.
        loaders: dict[Any, DataLoader[Any]] = vars(self).setdefault("_streaming_loaders", {})
        if named not in loaders:
            loaders[named] = self.get_test_dataloader(named)
        loader: DataLoader[Any] = loaders[named]
        return loader

    def get_test_dataloader(self, test_dataset: Any) -> DataLoader[Any]:
        if not isinstance(test_dataset, StreamingDataset):
            return super().get_test_dataloader(test_dataset)
        options = self._batch_options
        if options:
            hooks.check_for_batches(test_dataset)
        if not self._collates_in_rust:
            reader = RowReader(test_dataset, options, self._preparations.get(test_dataset))
            return super().get_test_dataloader(Samples(reader, self._places(reader)))
        of_batches = (Pieces if "pack" in options else Arrays)(test_dataset, options)
        accepted = self._model_inputs if self.args.remove_unused_columns else None
        # The loader keeps the collator that it is made with, so the attribute can go back.
        collator: Any = self.data_collator
        self.data_collator = partial(collate_for_model, of_batches, accepted)
        try:
            return super().get_test_dataloader(self._places(of_batches))
        finally:
            self.data_collator = collator

    def _places(self, reader: RowReader) -> Places:
        dataset = reader.dataset
        ids: Any = range(dataset.num_samples)
        if any(stream.repeat != 1 for stream in dataset.streams):
            ids = ById(dataset).ids_of_epoch()
        if "where" in reader.options or hooks.has_stream_options(dataset):
            ids = ById(dataset).ids_where(list(ids), reader.options.get("where"))
        return Places(ids, None if reader.gives_one_row else self._count_rows(reader, ids))

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        """Trainer's loss is a mean of batches' means. Where we collate, it is over all tokens."""
        arguments = (dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix)
        # Context parallelism splits each row's loss, which only Trainer can join.
        is_split = getattr(self, "get_cp_size", lambda: 1)() > 1
        if is_split or not isinstance(getattr(dataloader, "dataset", None), Places):
            return super().evaluation_loop(*arguments)
        share = getattr(dataloader.batch_sampler, "process_index", self.accelerator.process_index)
        sums = torch.zeros(2, dtype=torch.float64)
        self._token_loss = _TokenLoss(sums, share)
        # Each rank's loss is then the mean of its own tokens, with any model and trainer.
        is_averaged = self.args.average_tokens_across_devices
        self.args.average_tokens_across_devices = False
        try:
            output = super().evaluation_loop(*arguments)
        finally:
            self._token_loss = None
            self.args.average_tokens_across_devices = is_averaged
        total, tokens = torch.stack(gather_object([sums])).sum(0).tolist()
        if tokens and output.metrics:
            output.metrics[f"{metric_key_prefix}_loss"] = total / tokens
        return output

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if self._token_loss is None or not has_token_labels(inputs):
            return super().prediction_step(model, inputs, *args, **kwargs)
        labels = inputs["labels"].clone()
        # accelerate fills the last global batch up with rows from the start.
        state = self.accelerator.gradient_state
        if state.end_of_dataloader and state.remainder > 0:
            labels[max(0, state.remainder - self._token_loss.share * len(labels)) :] = IGNORED
        result = super().prediction_step(model, {**inputs, "labels": labels}, *args, **kwargs)
        tokens = int((labels[:, int(_shifts_labels(self.model)) :] != IGNORED).sum())
        if tokens and result[0] is not None:
            self._token_loss.sums += (
                torch.tensor([float(result[0]), 1], dtype=torch.float64) * tokens
            )
        return result


def _shifts_labels(model: Any) -> bool:
    """Whether a token's label is predicted from the tokens before it."""
    can_generate = getattr(model, "can_generate", bool)()
    return bool(can_generate and not model.config.is_encoder_decoder)

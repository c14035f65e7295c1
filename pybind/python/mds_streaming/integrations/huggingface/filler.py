"""Training on none of the rows that only fill a batch up.

They are taken out. But a rank that has no others must still take its step, since the other ranks
wait for its gradients. It gets a *filler*: a batch whose loss is multiplied by zero.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from mds_streaming.dataset.padding import IS_PADDING
from mds_streaming.integrations.huggingface.preparation import Preparation
from mds_streaming.integrations.huggingface.rows import take_rows

#: The label of a token that is not trained on.
IGNORED = -100
#: The key that marks a filler.
FILLER = "mds_filler"


@dataclass
class Collator:
    """Trainer's collator, after TRL's preparation."""

    collate: Callable[[list[Any]], Any]
    preparation: Preparation | None
    #: A prepared sample, if the preparation may drop all of a batch's.
    spare: Any
    #: Whether samples have `is_padding`.
    has_padding: bool

    def __call__(self, samples: list[Any]) -> Any:
        real = [own for own in samples if not _is_padding(own)] if self.has_padding else samples
        if rows := self._rows(real):
            return self.collate(rows)
        return {**self.collate(self._rows(samples[:1]) or [dict(self.spare)]), FILLER: True}

    def _rows(self, samples: Sequence[Any]) -> list[Any]:
        rows = [_unmarked(own) for own in samples] if self.has_padding else list(samples)
        return self.preparation(rows) if self.preparation else rows


def _is_padding(sample: Any) -> bool:
    return bool(sample[IS_PADDING] if isinstance(sample, Mapping) else sample[-1])


def _unmarked(sample: Any) -> Any:
    if isinstance(sample, Mapping):
        return {name: value for name, value in sample.items() if name != IS_PADDING}
    return sample[:-1]


def without_padding(batch: dict[str, Any]) -> dict[str, Any]:
    """The same for unpacked rows that Rust has collated."""
    marks = batch.pop(IS_PADDING).tolist()
    if all(marks):
        return batch | {FILLER: True}
    real = [row for row, is_padding in enumerate(marks) if not is_padding]
    return take_rows(batch, real) if any(marks) else batch


def has_token_labels(batch: Mapping[str, Any]) -> bool:
    labels = batch.get("labels")
    return isinstance(labels, torch.Tensor) and labels.ndim == 2 and labels.dtype == torch.int64


def uncounted(batch: Any) -> Any:
    """Hides a filler's labels from Trainer, which divides a step's loss by their number."""
    if not (isinstance(batch, Mapping) and FILLER in batch):
        return batch
    inputs = {name: value for name, value in batch.items() if name != FILLER}
    hidden = (
        {"labels": torch.full_like(batch["labels"], IGNORED)} if has_token_labels(batch) else {}
    )
    return {**inputs, **hidden, FILLER: inputs}


@contextmanager
def zero_loss(trainer: Any) -> Iterator[None]:
    """It is set on the object, since a subclass's `compute_loss` need not call ours."""
    compute_loss = trainer.compute_loss
    trainer.compute_loss = lambda *args, **kwargs: compute_loss(*args, **kwargs) * 0
    try:
        yield
    finally:
        trainer.compute_loss = compute_loss

"""Trying whether a model keeps packed documents apart.

Each row of a trial has three documents, and the outputs for the middle one are compared:

- with those after the first document has been replaced. Both passes have one shape, so they round
  alike, and even a faint leak shows. Replacing the last document, which a causal model can't see,
  tells how much noise is left, as from experts that then get other numbers of tokens.
- with those for the document alone. That shows wrong positions too, but has all the noise.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median
from typing import Any

import torch

from mds_streaming.integrations.huggingface.filler import IGNORED
from mds_streaming.integrations.huggingface.generators import seeded_aside
from mds_streaming.integrations.huggingface.packing import BOUNDARIES

_TRIALS = 3
_LENGTH = 64
#: A convolution reaches only a document's first tokens, so those are also compared by themselves.
_FIRST_TOKENS = 2
#: So many of each token's logits are compared.
_LOGITS = 2048
#: The relative difference below which nothing is a leak, and that above which nothing is noise.
_IN_32_BITS = (3e-5, 0.02)
_IN_16_BITS = (1e-3, 0.4)
#: There, fused scans and TF32 make a document's rounding depend on what precedes it.
_ON_A_GPU = (0.05, 0.4)


@dataclass
class Trial:
    model: Any
    #: A real batch as the model gets it, which tells the keys and shapes.
    batch: Mapping[str, Any]
    #: One device's rows. Some attention code is right only for a single one.
    rows: int
    #: Calls the model as Trainer does.
    call: Callable[[dict[str, Any]], Any]
    device: torch.device
    has_mixed_precision: bool

    def leak(self) -> float:
        """How far a packed document's outputs are off, relative to their size. 0 if they aren't.

        Under FSDP and ZeRO all ranks must call this. All make the same number of passes.
        """
        if self.batch["input_ids"].shape[1] < 3:
            return 0
        with seeded_aside(0, self.device), _evaluating(self.model), torch.no_grad():
            draws = torch.Generator().manual_seed(0)
            leaks, noises, gaps, has_logits = zip(
                *(self._once(draws) for _ in range(_TRIALS)), strict=True
            )
        least, most = self._bounds()
        if max(noises) > least and not all(has_logits):
            warnings.warn(
                "The model gives no `logits`, and its loss depends on tokens without labels, so it "
                "can't be tried whether it keeps packed documents apart.",
                stacklevel=2,
            )
            return 0
        if median(leaks) > min(most, max(least, 4 * max(noises))):
            return float(median(leaks))
        # A loss may be scaled by the row's length.
        return float(median(gaps)) if all(has_logits) and median(gaps) > most else 0

    def _once(self, draws: torch.Generator) -> tuple[float, float, float, bool]:
        length = min(_LENGTH, self.batch["input_ids"].shape[1])
        # An odd length, so that no block of a sparse attention ends just there.
        outer = max(1, (length // 3 - 1) | 1)
        sizes = [outer, length - 2 * outer, outer]
        first, middle, last, other_first, other_last = (
            torch.randint(self._vocabulary(), (min(2, self.rows), size), generator=draws)
            for size in [*sizes, outer, outer]
        )
        packed = self._outputs([first, middle, last])
        return (
            _difference(packed, self._outputs([other_first, middle, last]), _FIRST_TOKENS),
            _difference(packed, self._outputs([first, middle, other_last]), _FIRST_TOKENS),
            _difference(packed, self._outputs([middle]), None),
            packed.ndim == 3,
        )

    def _outputs(self, documents: list[torch.Tensor]) -> torch.Tensor:
        """The middle document's logits, or from a model that gives none, its loss."""
        start = sum(own.shape[1] for own in documents[: len(documents) // 2])
        end = start + documents[len(documents) // 2].shape[1]
        ids = torch.cat(documents, 1)
        labels = torch.full_like(ids, IGNORED)
        labels[:, start + 1 : end] = ids[:, start + 1 : end]
        inputs = self._inputs(ids, labels, [own.shape[1] for own in documents])
        outputs = self.call(inputs)
        named = outputs if isinstance(outputs, Mapping) else {}
        listed = outputs if isinstance(outputs, tuple | list) else [outputs]
        for own in [named.get("logits"), *named.values(), *listed]:
            if isinstance(own, torch.Tensor) and own.ndim == 3 and own.shape[:2] == ids.shape:
                logits = own[:, start:end, :: -(-own.shape[2] // _LOGITS)].float()
                # Some models rule tokens out, with the lowest number that there is.
                logits = logits.where(logits > -1e4, 0)
                return logits - logits.mean(-1, keepdim=True) * (logits.shape[-1] > 1)
        loss: torch.Tensor = named["loss"] if named else listed[0]
        return loss.float().reshape(1, -1)

    def _inputs(self, ids: torch.Tensor, labels: torch.Tensor, sizes: list[int]) -> dict[str, Any]:
        rows, length = ids.shape
        pieces = torch.tensor(sizes).repeat(rows)
        numbers = torch.arange(len(pieces)).repeat_interleave(pieces).reshape(rows, length).int()
        ends = torch.cat([torch.zeros(1), pieces.cumsum(0)]).int()
        made: dict[str, Any] = {"input_ids": ids, "labels": labels, "use_cache": False}
        made["position_ids"] = torch.cat([torch.arange(size) for size in sizes]).repeat(rows, 1)
        # M-RoPE has further axes, on all of which text counts alike.
        if (given := self.batch.get("position_ids")) is not None and given.ndim == 3:
            made["position_ids"] = made["position_ids"].repeat(len(given), 1, 1)
        made |= {"seq_idx": numbers, "sequence_id": numbers % len(sizes)}
        made |= dict.fromkeys(["cu_seq_lens", "cu_seq_lens_q", "cu_seq_lens_k"], ends)
        made |= dict.fromkeys(["max_length_q", "max_length_k"], max(sizes))
        inputs = {}
        for name, value in self.batch.items():
            # transformers' models need none of these for one document. A user's own may.
            if name in BOUNDARIES and len(sizes) == 1 and hasattr(self.model, "config"):
                continue
            if name in made:
                inputs[name] = made[name]
            elif getattr(value, "shape", ())[:2] == self.batch["input_ids"].shape:
                inputs[name] = value[:1, :1].expand(rows, length, *value.shape[2:]).clone()
        return inputs

    def _vocabulary(self) -> int:
        """Ids below this are valid. Most placeholders for images are among the last."""
        config: Any = getattr(self.model, "config", None)
        text = config.get_text_config() if hasattr(config, "get_text_config") else config
        known = getattr(text, "vocab_size", None)
        return max(2, known // 2 if known else int(self.batch["input_ids"].max()) + 1)

    def _bounds(self) -> tuple[float, float]:
        if self.device.type != "cpu":
            return _ON_A_GPU
        is_narrow = any(own.element_size() < 4 for own in self.model.parameters())
        return _IN_16_BITS if self.has_mixed_precision or is_narrow else _IN_32_BITS


def _difference(one: torch.Tensor, other: torch.Tensor, first: int | None) -> float:
    """Over all tokens or over the first few, whichever is greater."""
    parts = [(one[:, :count], other[:, :count]) for count in [None, first]]
    return max(float((a - b).norm() / a.norm().clamp(min=1e-30)) for a, b in parts)


@contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    """Without dropout, and without updates of running statistics."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        # Parents come first, so a frozen part of a model that trains gets its own mode last.
        for module, is_training in modes:
            if module.training != is_training:
                module.train(is_training)


def refusal(model: Any, leak: float) -> ValueError:
    return ValueError(
        f"{type(model).__name__} doesn't keep packed documents apart: in a trial, a document's "
        f"outputs were off by {leak:.2g} of their size. The usual cause is a recurrent or "
        "convolutional layer, or attention that ignores `position_ids`, as in transformers 4.53 "
        "without FlashAttention. Use `pad` and `bucket` in place of `pack`, or pass "
        "`attend_across_documents=True` to train on each row as one text"
    )

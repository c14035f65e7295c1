"""Packed batches, as Trainer's model gets them."""

import inspect
from collections.abc import Collection
from typing import Any

import torch

#: What tells a model where each document lies, in transformers' layout and in our default one.
BOUNDARIES = {
    *["position_ids", "seq_idx", "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k"],
    *["sequence_id", "cu_seq_lens"],
}


def layout_for(accepted: Collection[str]) -> str | None:
    """A model with attention code of its own may name the arrays of the default layout."""
    return None if {"sequence_id", "cu_seq_lens"} & {*accepted} else "transformers"


def taken_as_keywords(model: Any) -> set[str]:
    """Those of a packed batch's keys that a model takes without naming them."""
    # PEFT's wrappers take any keyword, and pass it on.
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    parameters = inspect.signature(inner.forward).parameters.values()
    takes_any = any(own.kind is own.VAR_KEYWORD for own in parameters)
    return BOUNDARIES | {"use_cache"} if takes_any else set()


def as_one_document(batch: dict[str, Any]) -> dict[str, Any]:
    """Each row is then attended to as a whole."""
    rows, length = batch["input_ids"].shape
    positions = torch.arange(length, device=batch["input_ids"].device).repeat(rows, 1)
    kept = {name: value for name, value in batch.items() if name not in BOUNDARIES}
    # A model with M-RoPE works its positions out from the images.
    return kept if batch["position_ids"].ndim == 3 else kept | {"position_ids": positions}


def for_data_parallel(batch: dict[str, Any]) -> dict[str, Any]:
    """`nn.DataParallel` cuts every tensor into rows, which would garble those over all rows."""
    return {name: own for name, own in batch.items() if not name.startswith(("cu_seq", "max_len"))}

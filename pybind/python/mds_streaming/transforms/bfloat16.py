"""numpy has no `bfloat16`. Its bits pass to and from Rust as records with a field of that name."""

import sys
from typing import Any

import numpy as np

BITS = np.dtype([("bfloat16", "u2")])


def is_bfloat16(tensor: Any) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(tensor, torch.Tensor) and tensor.dtype == torch.bfloat16)


def as_bits(tensor: Any) -> Any:
    return tensor.view(sys.modules["torch"].int16).numpy().view(BITS)


def holds_bits(array: Any) -> bool:
    """For one of Rust's arrays, among which only these are records."""
    return bool(array.dtype.names)

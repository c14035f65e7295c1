"""The names by which Rust knows numpy's and torch's types."""

from typing import Any

import numpy as np


def dtype_name(dtype: Any) -> str:
    return np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")

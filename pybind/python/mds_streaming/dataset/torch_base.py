"""torch's `IterableDataset`, where torch is installed. Reading needs none."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

__all__ = ["IterableDataset"]

if TYPE_CHECKING:
    import torch

    IterableDataset = torch.utils.data.IterableDataset[Any]
elif find_spec("torch"):
    from torch.utils.data import IterableDataset
else:

    class IterableDataset:
        pass

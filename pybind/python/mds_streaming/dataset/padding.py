"""Marking the samples that only fill up the batches of `evaluation="pad"`."""

import copy
from collections.abc import Callable, Mapping, MutableMapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

IS_PADDING = "is_padding"


def marked(sample: Any, is_padding: bool) -> Any:
    if type(sample) in (tuple, list):
        return type(sample)([*sample, is_padding])
    if not isinstance(sample, MutableMapping) or IS_PADDING in sample:
        raise TypeError(
            f"`evaluation='pad'` adds {IS_PADDING!r} to each sample, so that must be a tuple, a "
            f"list, or a dictionary without this key, but it is a {type(sample).__name__}"
        )
    # A subclass may give the same object twice.
    sample = copy.copy(sample)
    sample[IS_PADDING] = is_padding
    return sample


def collate_with_marks(collate: Callable[[list[Any]], Any], samples: list[Any]) -> Any:
    """A collator may drop keys that it doesn't know."""
    marks = [sample.get(IS_PADDING) if isinstance(sample, Mapping) else None for sample in samples]
    batch = collate(samples)
    if None not in marks and isinstance(batch, MutableMapping) and IS_PADDING not in batch:
        batch[IS_PADDING] = import_module("torch" if find_spec("torch") else "numpy").asarray(marks)
    return batch

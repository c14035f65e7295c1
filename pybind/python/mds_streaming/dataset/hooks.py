"""Which fast paths suit a data set, so that none skips what a program has overridden."""

import re

from mds_streaming.dataset.core import DatasetCore
from mds_streaming.dataset.order_settings import has_own_batching
from mds_streaming.formats.encodings import replaced_encodings

#: The encodings of which `default_collate` makes just what `batches` does.
_COLLATED_ALIKE = re.compile(r"bytes|str|int|(?!uint64)(ndarray:)?(u?int|float)\d+(:.+)?")


def overrides(dataset: DatasetCore, method: str) -> bool:
    """Whether a subclass, or an attribute of this instance, replaces our method."""
    # Not `__module__`, which `functools.wraps` copies.
    module = getattr(getattr(dataset, method), "__globals__", {}).get("__name__", "")
    return not module.startswith("mds_streaming.dataset.")


def reads_plainly(dataset: DatasetCore) -> bool:
    """Whether a sample is just what Rust makes of it."""
    is_overridden = overrides(dataset, "__getitem__") or overrides(dataset, "get_item")
    return not (is_overridden or dataset._has_own_readers)


def has_stream_options(dataset: object) -> bool:
    """Whether it is our data set, with a stream's own `where`, `exclude` or `transforms`."""
    streams = dataset._opening.streams if isinstance(dataset, DatasetCore) else []
    return any(stream._has_batch_options() for stream in streams)


def has_stream_transforms(dataset: object) -> bool:
    streams = dataset._opening.streams if isinstance(dataset, DatasetCore) else []
    return any(stream._transforms for stream in streams)


def check_for_iteration(dataset: DatasetCore) -> None:
    if has_stream_options(dataset):
        raise TypeError(
            "a stream has its own `where`, `exclude` or `transforms`, which iterating over single "
            "samples would pass by: use `batches`, or a StreamingDataLoader"
        )


def may_hold_samples(dataset: DatasetCore) -> bool:
    """Whether a subclass has an `__iter__` of its own."""
    return overrides(dataset, "__iter__")


def saves_held_samples(dataset: DatasetCore) -> bool:
    return overrides(dataset, "held_state")


def marks_padding(dataset: DatasetCore) -> bool:
    return dataset._evaluation == "pad"


def has_own_order(dataset: DatasetCore) -> bool:
    is_overridden = overrides(dataset, "_get_work") or overrides(dataset, "resample_streams")
    return is_overridden or has_own_batching(dataset.batching_method)


def is_collated_as_by_torch(dataset: DatasetCore) -> bool:
    """Whether `batches` makes of the stored samples just what `default_collate` would."""
    first, *others = dataset._native.layouts()
    shard_format, columns = first
    chosen = dataset._columns
    read = [encoding for name, encoding in columns if chosen is None or name in chosen]
    return (
        shard_format == "mds"
        and all(other == first for other in others)
        and all(map(_COLLATED_ALIKE.fullmatch, read))
        and not replaced_encodings()
    )


def can_give_batches(dataset: DatasetCore) -> bool:
    return not (may_hold_samples(dataset) or has_own_order(dataset))


def check_for_batches(dataset: DatasetCore) -> None:
    if not can_give_batches(dataset):
        raise TypeError(
            f"`batches` would skip the `__iter__` or the order of {type(dataset).__name__}: use a "
            "StreamingDataLoader without the options of `batches`, or do that work in `transforms`"
        )

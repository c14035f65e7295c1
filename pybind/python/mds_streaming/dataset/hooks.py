"""Which of a data set's methods a program has overridden, so that no fast path skips one."""

from mds_streaming.dataset.core import DatasetCore
from mds_streaming.dataset.order_settings import has_own_batching


def overrides(dataset: DatasetCore, method: str) -> bool:
    """Whether a subclass, or an attribute of this instance, replaces our method."""
    # Not `__module__`, which `functools.wraps` copies.
    module = getattr(getattr(dataset, method), "__globals__", {}).get("__name__", "")
    return not module.startswith("mds_streaming.dataset.")


def reads_plainly(dataset: DatasetCore) -> bool:
    """Whether a sample is just what Rust makes of it."""
    is_overridden = overrides(dataset, "__getitem__") or overrides(dataset, "get_item")
    return not (is_overridden or dataset._has_own_readers)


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


def can_give_batches(dataset: DatasetCore) -> bool:
    return reads_plainly(dataset) and not (may_hold_samples(dataset) or has_own_order(dataset))


def check_for_batches(dataset: DatasetCore) -> None:
    if not can_give_batches(dataset):
        raise TypeError(
            f"`batches` would skip how {type(dataset).__name__} reads or orders samples: use a "
            "StreamingDataLoader, or give a plain StreamingDataset `transforms`"
        )

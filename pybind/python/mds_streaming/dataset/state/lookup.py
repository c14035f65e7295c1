"""Looking a run's steps up."""

from collections.abc import Mapping, Sequence
from typing import Any

from mds_streaming import _native
from mds_streaming.dataset import hooks
from mds_streaming.dataset.batches import describe_batches, has_lanes
from mds_streaming.dataset.core import DatasetCore


def samples_at(dataset: DatasetCore, step: int, epoch: int, given: Mapping[str, Any]) -> list[int]:
    check_counts(step=step, epoch=epoch)
    if hooks.has_own_order(dataset):
        raise TypeError(f"{type(dataset).__name__} makes its own order, so ask its `_get_work`")
    # Otherwise no transform has a say in which samples a step holds.
    runs_transforms = has_lanes(dataset, given) or given["on_error"] != "raise"
    runs_transforms |= bool(given["transforms"]) or hooks.has_stream_options(dataset)
    options = describe_batches(dataset, given) if runs_transforms else None
    run = dataset._native, dataset._job(), dataset._rank.shared()
    return _native.ids_of_step(*run, (epoch, step), bool(given["drop_last"]), options)


def steps_in_epochs(
    dataset: DatasetCore, epochs: Sequence[int], given: Mapping[str, Any]
) -> list[int | None]:
    check_counts(epoch=min(epochs, default=0))
    if given["steps"] is not None:
        raise ValueError("with `steps`, batches run on through the epochs: leave it out")
    run = dataset._native, dataset._job(), dataset._rank.shared()
    return _native.steps_in_epochs(*run, epochs, describe_batches(dataset, given))


def check_counts(**counts: int) -> None:
    for name, count in counts.items():
        if not 0 <= count < 2**53:
            raise ValueError(f"`{name}` must be non-negative and below 2**53, but is {count}")

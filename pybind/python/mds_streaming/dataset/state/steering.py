"""Looking a run's steps up."""

from collections.abc import Mapping
from typing import Any

from mds_streaming._native import replayed_ids
from mds_streaming.dataset import hooks
from mds_streaming.dataset.batches import describe_batches
from mds_streaming.dataset.core import DatasetCore


def samples_at(dataset: DatasetCore, step: int, epoch: int, given: Mapping[str, Any]) -> list[int]:
    check_counts(step=step, epoch=epoch)
    if hooks.has_own_order(dataset):
        raise TypeError(f"{type(dataset).__name__} makes its own order, so ask its `_get_work`")
    run = dataset._rank.shared().base()
    if given["pack"] is None and given["bucket"] is None:
        return dataset._job().samples_at(run, epoch, step)
    options = describe_batches(dataset, given)
    return replayed_ids(dataset._native, dataset._job(), run, epoch, step, options)


def check_counts(**counts: int) -> None:
    for name, count in counts.items():
        if not 0 <= count < 2**53:
            raise ValueError(f"`{name}` must be non-negative and below 2**53, but is {count}")

"""Looking a run's steps up, and keeping its order while a mixture is read."""

from collections.abc import Mapping
from inspect import signature
from typing import TYPE_CHECKING, Any

from mds_streaming import _attributes, _own_order
from mds_streaming._native import replayed_ids
from mds_streaming.batches import describe_batches

if TYPE_CHECKING:
    from mds_streaming.dataset import StreamingDataset


def samples_at(
    dataset: "StreamingDataset", step: int, epoch: int, given: Mapping[str, Any]
) -> list[int]:
    check_counts(step=step, epoch=epoch)
    if _own_order.is_used_by(dataset):
        raise TypeError(f"{type(dataset).__name__} makes its own order, so ask its `_get_work`")
    run = dataset._rank.shared().base()
    arguments = signature(dataset.batches).bind(**(given or dataset._passes.batching))
    arguments.apply_defaults()
    if arguments.arguments["pack"] is None and arguments.arguments["bucket"] is None:
        return dataset._job().samples_at(run, epoch, step)
    options = describe_batches(arguments.arguments)
    return replayed_ids(dataset._native, dataset._job(), run, epoch, step, options)


def check_counts(**counts: int) -> None:
    for name, count in counts.items():
        if not 0 <= count < 2**53:
            raise ValueError(f"`{name}` must be non-negative and below 2**53, but is {count}")


def check_settable(dataset: "StreamingDataset", name: str, value: Any) -> None:
    """A mixture's positions run on through the epochs, so none of those is a fresh start."""
    is_of_the_order = name in _attributes.OF_THE_ORDER + _attributes.DERIVED
    if is_of_the_order and getattr(dataset, name) != value and dataset.first_unread > 0:
        raise AttributeError(
            f"`{name}` can't be changed once a mixture has begun: load a state into a new data set"
        )

"""Saving and loading a data set's own state: a position of the whole job, or a cursor."""

import copy
import warnings
from typing import TYPE_CHECKING, Any

from mds_streaming import _attributes
from mds_streaming._all_ranks import WORKERS, States, as_one
from mds_streaming._cursor import TAG, without_unfinished_batch
from mds_streaming._native import printable
from mds_streaming._pass import asking_pass
from mds_streaming._rank import tell

if TYPE_CHECKING:
    from mds_streaming.dataset import StreamingDataset


def save(
    dataset: "StreamingDataset", num_samples: int | None, from_beginning: bool | None
) -> dict[str, Any]:
    if num_samples is None and from_beginning is None:
        return _save_cursor(dataset)
    if num_samples is None or from_beginning is None:
        raise TypeError("`state_dict` takes both `num_samples` and `from_beginning`, or neither")
    if num_samples < 0:
        raise ValueError(f"`num_samples` must be non-negative, but is {num_samples}")
    dataset._has_begun = True
    asking = asking_pass(dataset)
    return dataset._passes.checkpoint(dataset._job, num_samples, bool(from_beginning), asking)


def _save_cursor(dataset: "StreamingDataset") -> dict[str, Any]:
    if not dataset._may_hold_samples():
        return without_unfinished_batch(dataset._passes.cursor(dataset._job, False), dataset)
    if dataset._saves_held_samples():
        return dataset._passes.cursor(dataset._job, True) | {
            "held": copy.deepcopy(dataset.held_state())
        }
    if type(dataset).state_dict.__module__ == "mds_streaming.dataset":
        raise TypeError(
            f"{type(dataset).__name__} overrides `__iter__`, so a resume would lose any "
            "samples that it holds back: override `held_state` and `load_held_state` too"
        )
    return dataset._passes.cursor(dataset._job, True)


def load(dataset: "StreamingDataset", states: States) -> None:
    state = as_one(states)
    if WORKERS in state:
        raise ValueError(
            "this state has each worker's own place: load it into the StreamingDataLoader"
        )
    if TAG in state:
        notice = dataset._passes.load_cursor(dataset._job(), state)
        if state.get("held") is not None:
            dataset.load_held_state(state["held"])
        return tell([notice] if notice else [])
    notice = dataset._passes.load_checkpoint(dataset._job(), state)
    # Past `__setattr__`, which would take these for the program's own changes.
    vars(dataset).update(_attributes.settled_by(state))
    if notice:
        warnings.warn(printable(notice), stacklevel=3)

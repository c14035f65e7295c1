"""Saving and loading a data set's own state: a position of the whole job, or a cursor."""

import copy
import warnings
from typing import Any

from mds_streaming._native import printable
from mds_streaming.dataset import attributes, hooks
from mds_streaming.dataset.core import DatasetCore
from mds_streaming.dataset.rank import tell
from mds_streaming.dataset.state.all_ranks import WORKERS, States, as_one
from mds_streaming.dataset.state.cursor import TAG, without_unfinished_batch
from mds_streaming.dataset.state.one_pass import asking_pass


def save(
    dataset: DatasetCore, num_samples: int | None, from_beginning: bool | None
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


def _save_cursor(dataset: DatasetCore) -> dict[str, Any]:
    if not hooks.may_hold_samples(dataset):
        return without_unfinished_batch(dataset._passes.cursor(dataset._job, False), dataset)
    if hooks.saves_held_samples(dataset):
        return dataset._passes.cursor(dataset._job, True) | {
            "held": copy.deepcopy(dataset.held_state())
        }
    if not hooks.overrides(dataset, "state_dict"):
        raise TypeError(
            f"{type(dataset).__name__} overrides `__iter__`, so a resume would lose any "
            "samples that it holds back: override `held_state` and `load_held_state` too"
        )
    return dataset._passes.cursor(dataset._job, True)


def load(dataset: DatasetCore, states: States) -> None:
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
    vars(dataset).update(attributes.settled_by(state))
    if notice:
        warnings.warn(printable(notice), stacklevel=3)

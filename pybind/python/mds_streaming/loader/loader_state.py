"""Saving and loading the state of a `StreamingDataLoader`."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

from mds_streaming._native import Job, Start
from mds_streaming.dataset import hooks
from mds_streaming.dataset.state.all_ranks import WORKERS, States, as_one
from mds_streaming.dataset.state.one_pass import Pass
from mds_streaming.dataset.streaming_dataset import StreamingDataset
from mds_streaming.loader import positions
from mds_streaming.loader.positions import Entry, Positions, Resumed


class Shape(NamedTuple):
    """What of a loader decides which samples its batches have."""

    workers: int
    batch_size: int | None
    is_in_order: bool


@dataclass
class Iteration:
    """One run through a loader. It is replaced whole, so a state is never of two of them."""

    samples: int = 0
    #: The data set's pass that it reads, if that is a `StreamingDataset`.
    job: Job | None = None
    start: Start | None = None
    is_running: bool = False
    #: That pass, if only its batches can tell how far it has come.
    of_batches: Pass | None = None
    #: Each worker's place, if a count of samples doesn't tell it.
    positions: Positions | None = None
    #: The workers' places that were loaded for the next run.
    resumed: Resumed | None = None

    def resumed_at(self, start: Start | None) -> Resumed | None:
        """The loaded places, unless the data set has been moved elsewhere since."""
        if self.resumed and start and start.is_skip_from(self.resumed.start):
            if start.epoch != self.resumed.start.epoch:
                raise ValueError(
                    "the state has each worker's own place, so steps can be skipped only within "
                    "its epoch"
                )
            # The workers keep their turns, and the pass's start moves.
            return Resumed(start, self.resumed.entry)
        return self.resumed if self.resumed and self.resumed.start == start else None


def save(dataset: StreamingDataset, iteration: Iteration, shape: Shape) -> dict[str, Any]:
    record = dataset._rank.shared()
    if resumed := iteration.resumed_at(record.next()):
        positions = Positions.at_start(shape.workers, resumed)
        return _with_places(dataset, positions, dataset._job(), resumed.start, shape)
    if not iteration.is_running and record.is_loaded():
        return dataset.state_dict(0, False)
    if iteration.of_batches:
        return iteration.of_batches.state_dict(dataset)
    if not (iteration.job and iteration.start and (iteration.is_running or iteration.samples)):
        consumed = dataset._rank.consumed_by_all(dataset._job(), iteration.samples)
        return dataset.state_dict(consumed, False)
    if iteration.positions and not iteration.positions.is_unknown:
        return _with_places(dataset, iteration.positions, iteration.job, iteration.start, shape)
    if iteration.positions:
        warnings.warn(
            "this state counts the samples that were yielded, but `__iter__` doesn't read the data "
            "set's order, so it may resume elsewhere: read through `super().__iter__()`, or "
            "override `_get_work`",
            stacklevel=3,
        )
    return Pass(iteration.job, iteration.start, iteration.samples).state_dict(dataset)


def _with_places(
    dataset: StreamingDataset, positions: Positions, job: Job, start: Start, shape: Shape
) -> dict[str, Any]:
    if positions.may_have_lost_samples() and not hooks.saves_held_samples(dataset):
        warnings.warn(
            f"the `__iter__` of {type(dataset).__name__} may hold samples back, which a resume "
            "from this state would lose: override `held_state` and `load_held_state`. If it holds "
            "none, let `held_state` give None",
            stacklevel=4,
        )
    passed = positions.passed_by_all(job, start)
    is_regular = shape.is_in_order and positions.is_in_step
    serves_any_rank = is_regular and not (hooks.may_hold_samples(dataset) or dataset._evaluation)
    entry = positions.entry(passed, serves_any_rank)
    is_plain = is_regular and entry["is_one_place"] and _count_resumes(dataset, passed, shape)
    entry["is_needed"] = not (is_plain or positions.has_ended)
    return passed.state_dict(dataset) | {WORKERS: [entry]}


def _count_resumes(dataset: StreamingDataset, passed: Pass, shape: Shape) -> bool:
    """Whether going on from a count of samples gives the batches that an unbroken run has."""
    if shape.workers > 1 and shape.batch_size not in (None, dataset.batch_size):
        return False
    is_between_batches = passed.samples % (dataset.batch_size or 1) == 0
    is_dealt_by_sample = dataset.batching_method == "random" and not dataset._evaluation
    return is_between_batches or (shape.workers == 1 and is_dealt_by_sample)


def load(dataset: StreamingDataset, states: States, shape: Shape | None) -> Resumed | None:
    """`shape` is `None` for a loader whose workers can't be sent to places of their own."""
    if isinstance(states, list | tuple) and any(WORKERS in state for state in states):
        rank, ranks, _ = dataset._rank.world()[0]
        states = states[rank : rank + 1] if len(states) == ranks else states
    state = as_one(states)
    if WORKERS not in state:
        dataset.load_state_dict(state)
        return None
    entry = _own_entry(dataset, state[WORKERS], shape)
    dataset.load_state_dict({key: value for key, value in state.items() if key != WORKERS})
    if entry is None:
        return None
    start = dataset._passes.load_start_of(dataset._job(), entry["cursor"], len(entry["workers"]))
    return Resumed(start, entry)


def _own_entry(
    dataset: StreamingDataset, entries: list[Entry], shape: Shape | None
) -> Entry | None:
    try:
        if shape is None:
            raise ValueError("the state has each worker's own place, and this loader has no such")
        return positions.own_entry(entries, dataset._job(), shape.workers)
    except ValueError as error:
        message = (
            f"{error}. Going on from the slowest worker's place repeats some samples, and loses "
            "any that were held"
        )
    if dataset._passes.policy() != "warn":
        raise ValueError(f"{message}: to accept that, pass `on_mismatch='warn'`")
    warnings.warn(message, stacklevel=4)
    return None

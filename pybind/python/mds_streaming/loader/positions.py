"""Where each of a loader's workers is, for when a count of samples doesn't tell.

Such a state has the usual keys, which give a position that all workers have passed. Under `WORKERS`
it has a list with an entry for each rank that it knows of.
"""

import json
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mds_streaming._native import Job, Start
from mds_streaming.dataset.state.all_ranks import WORKERS
from mds_streaming.dataset.state.one_pass import Pass
from mds_streaming.loader.workers.maker import Progress, Resumption

Entry = Mapping[str, Any]


@dataclass(frozen=True)
class _Place:
    #: `None` until the worker's first batch.
    epoch: int | None
    taken: int
    held: bytes | None


@dataclass(frozen=True)
class Resumed:
    """A loaded entry, which holds for the pass from `start`."""

    start: Start
    entry: Entry

    def resumptions(self) -> list[Resumption]:
        return [
            Resumption(
                worker["epoch"] - self.start.epoch,
                worker["taken"],
                None if worker["held"] is None else pickle.dumps(worker["held"]),
            )
            for worker in self.entry["workers"]
        ]


@dataclass(frozen=True)
class Positions:
    """It is replaced after each batch, so that a state can be taken at any moment."""

    places: tuple[_Place, ...]
    next_worker: int = 0
    #: Whether each batch so far took as many samples of the order as it has.
    is_in_step: bool = True
    is_filtering: bool = True
    #: Whether a subclass's `__iter__` doesn't read the order at all.
    is_unknown: bool = False
    has_ended: bool = False

    @classmethod
    def at_start(cls, workers: int, resumed: Resumed | None) -> "Positions":
        if resumed is None:
            return cls((_Place(None, 0, None),) * workers)
        epoch = resumed.start.epoch
        places = (
            _Place(epoch + ahead, taken, held) for ahead, taken, held in resumed.resumptions()
        )
        return cls(tuple(places), resumed.entry["next_worker"], resumed.entry["is_in_step"])

    def after(self, worker: int, progress: Progress, samples: int) -> "Positions":
        before = self.places[worker]
        place = _Place(progress.epoch, progress.taken, progress.held)
        is_in_step = before.epoch in (None, place.epoch) and place.taken - before.taken == samples
        return Positions(
            (*self.places[:worker], place, *self.places[worker + 1 :]),
            (worker + 1) % len(self.places),
            self.is_in_step and is_in_step,
            self.is_filtering and progress.is_filtering,
            self.is_unknown or progress.epoch is None,
        )

    def may_have_lost_samples(self) -> bool:
        """Unless a subclass saves what it holds."""
        return not (self.is_in_step or self.is_filtering or self.has_ended)

    def passed_by_all(self, job: Job, start: Start) -> Pass:
        """The furthest place in the rank's order with nothing unread before it."""
        epoch = min(
            (place.epoch for place in self.places if place.epoch is not None), default=start.epoch
        )
        start = start if epoch == start.epoch else start.moved_to(epoch)
        if self.has_ended:
            return Pass(job, start, job.samples_left(start))
        _, _, size = job.shape()
        workers = len(self.places)
        # The rank's batches go to its workers in turn. This is each worker's first unread sample.
        unread = [
            (place.taken // size * workers + worker) * size + place.taken % size
            for worker, place in enumerate(self.places)
            if place.epoch in (None, epoch)
        ]
        return Pass(job, start, min(unread))

    def is_one_place(self, passed: Pass) -> bool:
        """Whether no worker has read beyond `passed`, or holds anything."""
        is_alike = all(
            place.held is None and place.epoch in (None, passed.start.epoch)
            for place in self.places
        )
        return is_alike and sum(place.taken for place in self.places) <= passed.samples

    def entry(self, passed: Pass, serves_any_rank: bool) -> dict[str, Any]:
        workers = [
            {
                "epoch": passed.start.epoch if place.epoch is None else place.epoch,
                "taken": place.taken,
                "held": place.held and pickle.loads(place.held),
            }
            for place in self.places
        ]
        return {
            "rank": None if serves_any_rank else passed.job.rank(),
            "cursor": json.loads(passed.job.cursor(passed.start, (0, len(workers)))),
            "workers": workers,
            "next_worker": self.next_worker,
            "is_in_step": self.is_in_step,
            "passed": passed.samples,
            "is_one_place": self.is_one_place(passed),
        }


def without_needless_places(state: dict[str, Any]) -> dict[str, Any]:
    """A state whose usual keys say it all can be loaded anywhere, and by upstream."""
    entries = state.get(WORKERS, [])
    has_read_alike = len({entry["passed"] for entry in entries}) <= 1
    if has_read_alike and not any(entry["is_needed"] for entry in entries):
        state.pop(WORKERS, None)
    return state


def own_entry(entries: Sequence[Entry], job: Job, workers: int) -> Entry | None:
    """The entry that this rank goes on from. `None` if the state's usual keys say the same."""
    shape = json.loads(job.cursor(Start.of_epoch(0), (0, workers)))["shape"]
    saved_shape = entries[0]["cursor"]["shape"]
    if saved_shape != shape:
        if all(entry["rank"] is None and entry["is_one_place"] for entry in entries):
            return None
        raise ValueError(
            f"the state has each worker's own place, with {saved_shape}, so it "
            f"can't go on with {shape}"
        )
    for entry in entries:
        if entry["rank"] in (None, job.rank()):
            return entry
    ranks = [entry["rank"] for entry in entries]
    raise ValueError(
        f"each rank has its own place, and this state has those of the ranks {ranks} only. Save "
        "`state_dict(all_ranks=True)`, or a state for each rank"
    )

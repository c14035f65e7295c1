"""One worker's batches, each with how far the worker had come when it was made."""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from mds_streaming.dataset import hooks
from mds_streaming.dataset.padding import collate_with_marks
from mds_streaming.dataset.state import reading
from mds_streaming.dataset.state.cursor import Cursor
from mds_streaming.dataset.streaming_dataset import StreamingDataset


@dataclass
class Recipe:
    """How samples become batches."""

    dataset: StreamingDataset
    #: `None` if each sample is passed on by itself.
    batch_size: int | None
    drop_last: bool
    collate: Callable[[Any], Any]


class Resumption(NamedTuple):
    """Where a worker goes on."""

    #: How many epochs it was ahead of the slowest, as in an `__iter__` that never ends.
    epochs_ahead: int = 0
    taken: int = 0
    #: What `held_state` gave, pickled.
    held: bytes | None = None


class Progress(NamedTuple):
    #: The items in the batch.
    items: int
    #: `None` if a subclass's `__iter__` doesn't read the data set's order.
    epoch: int | None
    #: The worker's samples of that epoch's order.
    taken: int
    held: bytes | None
    #: Whether each item so far was the latest sample itself, so that none can be held back.
    is_filtering: bool


class Maker:
    def __init__(
        self, recipe: Recipe, resumption: Resumption, cursor: Cursor | None = None
    ) -> None:
        """Opens a pass, unless a thread is given its `cursor` in one."""
        self._recipe = recipe
        self._own_cursor = cursor
        self._is_filtering = True
        dataset = recipe.dataset
        self._saves_held = hooks.saves_held_samples(dataset)
        self._marks_padding = hooks.marks_padding(dataset)
        if cursor:
            self._items = reading.read(dataset, cursor)
            return
        dataset._passes.resume_worker(dataset._job, resumption.epochs_ahead, resumption.taken)
        if resumption.held is not None:
            dataset.load_held_state(pickle.loads(resumption.held))
        self._items = iter(dataset)
        if hooks.may_hold_samples(dataset):
            self._items = self._watched(self._items)

    def next_batch(self) -> tuple[Any, Progress] | None:
        """`None` at the pass's end."""
        size = self._recipe.batch_size
        items = list(islice(self._items, size or 1))
        if not items or (size and self._recipe.drop_last and len(items) < size):
            return None
        if len(items) < (size or 1):
            # An iterator of a subclass's own might start again.
            self._items = iter(())
        cursor = self._cursor()
        progress = Progress(
            len(items),
            cursor.start.epoch if cursor and cursor.start else None,
            cursor.taken if cursor else 0,
            self._held() if self._saves_held else None,
            self._is_filtering,
        )
        if size is None:
            return self._recipe.collate(items[0]), progress
        if self._marks_padding:
            return collate_with_marks(self._recipe.collate, items), progress
        return self._recipe.collate(items), progress

    def _cursor(self) -> Cursor | None:
        return self._own_cursor or self._recipe.dataset._passes.latest_cursor

    def _held(self) -> bytes | None:
        state = self._recipe.dataset.held_state()
        return None if state is None else pickle.dumps(state)

    def _watched(self, items: Iterator[Any]) -> Iterator[Any]:
        place_before = None
        for item in items:
            cursor = self._cursor()
            place = cursor and (cursor.start, cursor.delivered)
            if cursor is None or item is not cursor.latest or place == place_before:
                self._is_filtering = False
            place_before = place
            yield item

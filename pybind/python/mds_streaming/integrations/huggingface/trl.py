"""TRL's trainers, which take only a data set of the library `datasets`, and prepare it with `map`.

They get a stand-in with a few samples, which notes each preparation. Those are then applied to the
real samples, as they are read.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from datasets import IterableDataset

Rows = list[dict[str, Any]]


@dataclass
class Preparation:
    """What the trainer did to its stand-in."""

    steps: tuple[Callable[[Rows], Rows], ...] = ()

    def __call__(self, samples: Sequence[Any]) -> Rows:
        rows = [{name: _plain(value) for name, value in sample.items()} for sample in samples]
        for step in self.steps:
            rows = step(rows)
        return rows


class StandIn(IterableDataset):  # type: ignore[misc]
    #: TRL's packing reads this before it calls `with_format`.
    _formatting = None

    def __init__(self, samples: Sequence[Any]) -> None:
        self.preparation = Preparation()
        self._rows = self.preparation(samples)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def column_names(self) -> list[str]:
        return list(self._rows[0])

    def map(
        self,
        function: Callable[..., dict[str, Any]],
        *,
        batched: bool = False,
        fn_kwargs: dict[str, Any] | None = None,
        remove_columns: str | Sequence[str] | None = None,
    ) -> "StandIn":
        if batched:
            return self.with_format()
        removed = [remove_columns] if isinstance(remove_columns, str) else remove_columns or []

        def apply(row: dict[str, Any]) -> dict[str, Any]:
            result = function(row, **fn_kwargs or {})
            kept = {name: value for name, value in row.items() if name not in removed}
            return kept if result is row else kept | result

        return self._then(lambda rows: [apply(row) for row in rows])

    def filter(self, keeps: Callable[[dict[str, Any]], bool]) -> "StandIn":
        # A rank without a batch would leave the others waiting.
        return self._then(lambda rows: [row for row in rows if keeps(row)] or rows)

    def select_columns(self, names: Sequence[str]) -> "StandIn":
        return self._then(lambda rows: [{name: row[name] for name in names} for row in rows])

    def shuffle(self, *_: Any, **__: Any) -> "StandIn":
        """The order is the `StreamingDataset`'s."""
        return self

    def with_format(self, *_: Any) -> "StandIn":
        raise ValueError(
            "TRL's `packing` can't be resumed: give the trainer `transforms` and `pack=Pack(...)`"
        )

    def _then(self, step: Callable[[Rows], Rows]) -> "StandIn":
        following = StandIn(step(copy.deepcopy(self._rows)))
        following.preparation = Preparation((*self.preparation.steps, step))
        return following


def _plain(value: Any) -> Any:
    """As `datasets` gives it: an array is a list."""
    return value.tolist() if hasattr(value, "tolist") else value

"""TRL's trainers take only a data set of the library `datasets`, and prepare it with `map`.

They get a stand-in with one sample, which notes each preparation.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from datasets import IterableDataset

from mds_streaming.integrations.huggingface.preparation import Preparation, Rows


class StandIn(IterableDataset):  # type: ignore[misc]
    #: TRL's packing reads this before it calls `with_format`.
    _formatting = None

    def __init__(self, rows: Rows, preparation: Preparation) -> None:
        self._rows = rows
        self.preparation = preparation

    @classmethod
    def of(cls, sample: Any) -> "StandIn":
        return cls(Preparation()([sample]), Preparation())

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
        **_of_batches: Any,
    ) -> "StandIn":
        if batched:
            raise ValueError(
                "this trainer prepares several samples together, as for TRL's `packing`, which "
                "can't be resumed: to pack, give the trainer `transforms` and `pack=Pack(...)`"
            )
        removed = [remove_columns] if isinstance(remove_columns, str) else remove_columns or []

        def apply(row: dict[str, Any]) -> dict[str, Any]:
            result = function(row, **fn_kwargs or {})
            kept = {name: value for name, value in row.items() if name not in removed}
            return kept if result is row else kept | result

        return self._then(lambda rows: [apply(row) for row in rows])

    def filter(self, keeps: Callable[[dict[str, Any]], bool], **_: Any) -> "StandIn":
        """The one sample stays, since the trainer may look at it again."""
        steps = (*self.preparation.steps, lambda rows: [row for row in rows if keeps(row)])
        return StandIn(self._rows, Preparation(steps, drops=True))

    def select_columns(self, names: Sequence[str]) -> "StandIn":
        return self._then(lambda rows: [{name: row[name] for name in names} for row in rows])

    def rename_column(self, old: str, new: str) -> "StandIn":
        return self.map(lambda row: {new: row[old]}, remove_columns=old)

    def shuffle(self, *_: Any, **__: Any) -> "StandIn":
        """The order is the `StreamingDataset`'s."""
        return self

    def with_format(self, *_: Any) -> "StandIn":
        raise ValueError(
            "TRL's `packing` can't be resumed: give the trainer `transforms` and `pack=Pack(...)`"
        )

    def _then(self, step: Callable[[Rows], Rows]) -> "StandIn":
        following = Preparation((*self.preparation.steps, step), self.preparation.drops)
        return StandIn(step(copy.deepcopy(self._rows)), following)

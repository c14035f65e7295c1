"""Reading outside of any pass, for programs that share out the ids themselves."""

from collections.abc import Mapping, Sequence
from typing import Any

from mds_streaming import _native
from mds_streaming.dataset.core import DatasetCore


class ById:
    """A data set as of its next epoch, whatever this rank's place."""

    def __init__(self, dataset: DatasetCore) -> None:
        self._opened = dataset._native
        self._job = dataset._any_job()
        self._start = dataset._rank.shared().next()

    def ids_of_epoch(self) -> Any:
        return self._job.sequence(self._start)

    def ids_where(self, ids: Sequence[int], where: str) -> list[int]:
        return _native.ids_where(self._opened, self._job, ids, where)

    def stored_columns(self) -> list[str]:
        return [name for name, _ in self._opened.layouts()[0][1]]

    def batch(self, ids: Sequence[int], options: Mapping[str, Any]) -> dict[str, Any]:
        """`options` are what `describe_batches` gave."""
        return _native.batch_of(self._opened, self._job, self._start, ids, options)

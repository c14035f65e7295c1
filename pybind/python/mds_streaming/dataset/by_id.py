"""Reading outside of any pass, for programs that share out the ids themselves."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from mds_streaming import _native
from mds_streaming.dataset import hooks, subset
from mds_streaming.dataset.core import DatasetCore
from mds_streaming.dataset.rank import Rank
from mds_streaming.dataset.state.passes import Passes

D = TypeVar("D", bound=DatasetCore)


class ById:
    """A data set as of its next epoch, whatever this rank's place."""

    def __init__(self, dataset: DatasetCore) -> None:
        self._opened = dataset._native
        self._job = dataset._any_job()
        self._start = dataset._rank.shared().next()

    def ids_of_epoch(self) -> Any:
        return self._job.sequence(self._start)

    def ids_where(self, ids: Sequence[int], where: str | None) -> list[int]:
        return _native.ids_where(self._opened, self._job, ids, where)

    def stored_columns(self) -> list[str]:
        return [name for _, columns in self._opened.layouts() for name, _ in columns]

    def batch(self, ids: Sequence[int], options: Mapping[str, Any]) -> Any:
        """All rows of these samples, or `None`. `options` are what `describe_batches` gave."""
        return _native.batch_of(self._opened, self._job, self._start, ids, options)


def can_narrow(dataset: DatasetCore) -> bool:
    """Whether nothing of a data set goes by its samples' ids or their number."""
    options = dataset._opening.options
    by_ids = options["with_ids"] or options["order"] is not None or dataset._opening.has_mixture
    is_weighted = dataset.epoch_size != dataset.num_samples or any(
        stream.repeat != 1 for stream in dataset.streams
    )
    is_plain = hooks.reads_plainly(dataset) and hooks.can_give_batches(dataset)
    return is_plain and not (by_ids or is_weighted or hooks.has_stream_options(dataset))


def narrowed(dataset: D, ids: Sequence[int]) -> D:
    """Another data set with the same settings, which has only these samples."""
    chosen = subset.describe([dataset.original_id(own) for own in ids])
    whole_streams = [stream | {"subset": None} for stream in dataset._opening.described]
    opening = replace(dataset._opening, described=whole_streams).again({"subset": chosen})
    rank = Rank(dataset._rank._arguments)
    other = copy.copy(dataset)
    other._forget("_shard_table")
    vars(other).update(_native=opening.native, num_samples=len(ids), _rank=rank)
    vars(other).update(_passes=Passes(rank, dataset._passes.policy()))
    other._adopt(opening, rank.shared())
    return other

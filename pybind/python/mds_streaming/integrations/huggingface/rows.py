"""The rows of a sample, by its id. Filters leave none, and generators and `pack` give several."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch.utils.data import DataLoader
from tqdm.auto import tqdm

from mds_streaming.dataset import hooks
from mds_streaming.dataset.batches import describe_batches
from mds_streaming.dataset.by_id import ById
from mds_streaming.dataset.streaming_dataset import StreamingDataset
from mds_streaming.integrations.huggingface.generators import seeded_aside
from mds_streaming.integrations.huggingface.media import Media
from mds_streaming.integrations.huggingface.options import FOR_ARRAYS
from mds_streaming.integrations.huggingface.preparation import Preparation
from mds_streaming.loader import batch_options

#: The options that act on a pass over the data, which reading by id is not.
_OF_A_PASS = {"bucket", "count", "epoch_steps", "where", "workers"}
#: How far a first sample is looked for.
_FIRST_SAMPLES = 10_000
_SAMPLES_AT_ONCE = 64


class RowReader:
    """It can be sent to Trainer's workers."""

    def __init__(
        self,
        dataset: StreamingDataset,
        options: Mapping[str, Any],
        preparation: Preparation | None = None,
    ) -> None:
        self.dataset = dataset
        self.options = options
        self._preparation = preparation

    @property
    def gives_one_row(self) -> bool:
        """Whether that is known of every sample."""
        drops = self._preparation and self._preparation.drops
        drops = drops or hooks.has_stream_transforms(self.dataset)
        return not (drops or self.options.keys() & {"on_error", "pack", "transforms"})

    def rows(self, sample_id: int) -> list[Any]:
        if not (self.options or hooks.has_stream_options(self.dataset)):
            rows = [self.dataset[sample_id]]
        else:
            # A function that draws must give the rows that were counted.
            with seeded_aside(sample_id):
                rows = self._by_id.batch([sample_id], self._for_rows) or []
        return self._preparation(rows) if self._preparation else rows

    def counts(self, ids: Sequence[int]) -> list[int]:
        return [len(self.rows(int(sample_id))) for sample_id in ids]

    def first_row(self) -> Any:
        for sample_id in range(min(self.dataset.num_samples, _FIRST_SAMPLES)):
            if rows := self.rows(sample_id):
                return rows[0]
        raise _nothing_left(f"first {_FIRST_SAMPLES:,} samples")

    def describe(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """These options of `batches`, as `ById.batch` takes them."""
        own = {name: value for name, value in options.items() if name not in _OF_A_PASS}
        return describe_batches(self.dataset, batch_options.DEFAULTS | own) | {"pack": None}

    @cached_property
    def media(self) -> Media:
        return Media.of(self.dataset, self.options)

    @cached_property
    def _by_id(self) -> ById:
        return ById(self.dataset)

    @cached_property
    def _for_rows(self) -> dict[str, Any]:
        # `pack` tells which column a subclass's bare array is.
        unused = FOR_ARRAYS - {"pack"}
        own = {name: value for name, value in self.options.items() if name not in unused}
        return self.describe(own | {"collate_fn": list})

    def __getstate__(self) -> dict[str, Any]:
        """The cached properties hold native objects."""
        return {name: vars(self)[name] for name in ["dataset", "options", "_preparation"]}


def count_rows(
    reader: RowReader,
    ids: Any,
    accelerator: Accelerator,
    workers: Mapping[str, Any],
    is_quiet: bool,
) -> Any:
    """The number of rows of each sample. The ranks share the work, so all must call this."""
    rank, ranks = accelerator.process_index, accelerator.num_processes
    own = ids[len(ids) * rank // ranks : len(ids) * (rank + 1) // ranks]
    # Starting a worker may take longer than reading a few samples.
    options = workers if workers["num_workers"] and len(own) > _SAMPLES_AT_ONCE else {}
    loader = DataLoader(
        own, _SAMPLES_AT_ONCE, collate_fn=reader.counts, generator=torch.Generator(), **options
    )
    shown = tqdm(loader, "Counting rows", disable=is_quiet or rank > 0, leave=False)
    counts = np.fromiter((count for some in shown for count in some), np.int32)
    counts = np.concatenate(gather_object([counts]))
    if not counts.any():
        raise _nothing_left("samples")
    return counts


def _nothing_left(samples: str) -> ValueError:
    return ValueError(
        f"none of the data set's {samples} is left after the filters: check `max_length`, `where` "
        "and the transforms"
    )


def take_rows(batch: Mapping[str, Any], rows: Sequence[int]) -> dict[str, Any]:
    """Some rows of a batch that Rust has collated into tensors and lists."""
    rows = list(rows)
    taken: dict[str, Any] = {}
    for name, value in batch.items():
        if f"{name}_offsets" in batch:
            offsets = batch[f"{name}_offsets"]
            taken[name] = torch.cat([value[offsets[row] : offsets[row + 1]] for row in rows])
        elif name.endswith("_offsets") and name.removesuffix("_offsets") in batch:
            taken[name] = torch.cat([value[:1], value.diff()[rows].cumsum(0, dtype=value.dtype)])
        else:
            taken[name] = [value[row] for row in rows] if type(value) is list else value[rows]
    return taken

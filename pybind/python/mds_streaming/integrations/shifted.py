"""What the loaders for torchtitan and Megatron share: their options, over those of a job file."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from mds_streaming.dataset.batching import Pack
from mds_streaming.dataset.streaming_dataset import StreamingDataset

#: The trainer ends the run, and may be given more steps at a resume.
ENDLESS = 2**32


def options_for(
    dataset: StreamingDataset, length: int, pack: Mapping[str, Any], batches: Mapping[str, Any]
) -> tuple[Pack, dict[str, Any]]:
    """The rows that such a trainer takes, and the other arguments of `batches` but `steps`."""
    if owned := {"length", "layout"} & set(pack) | {"pack", "steps", "tensors"} & set(batches):
        raise ValueError(f"the loader sets {sorted(owned)} itself, so leave that out")
    of_job = dict(dataset.batch_options)
    of_job.pop("steps", None)
    rows: Pack = of_job.pop("pack", Pack(length))
    if rows.length != length or rows.layout not in (None, "shifted"):
        raise ValueError(
            f"the trainer takes rows of {length} tokens in the layout `shifted`, but the job "
            f"file's `pack` has {rows.length} and {rows.layout}"
        )
    shifted = Pack(**{**asdict(rows), **pack, "layout": "shifted"})
    return shifted, {**of_job, **batches, "tensors": "torch"}

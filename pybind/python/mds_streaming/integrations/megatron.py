"""Packed rows as Megatron's microbatches."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from megatron.core.rerun_state_machine import RerunMode, RerunState, get_rerun_state_machine

from mds_streaming.dataset.streaming_dataset import StreamingDataset
from mds_streaming.integrations.shifted import ENDLESS, options_for


class MegatronLoader:
    """An external loader whose one saved state resumes on any number of ranks.

    Args:
        dataset: Makes the data set, given `batch_size`, `rank` and `world_size`.
        seq_length: The tokens of a microbatch, which is one packed row.
        group: This rank's data-parallel group, with the gloo backend. All its ranks must read
            equally many microbatches, which may be none.
        global_batch_size: The trainer's. A new run has as many lanes, unless `pack` gives them.
        context_parallel_size: With more than one, pieces are padded to a multiple of twice this.
        pack: Arguments of `Pack`, but for `length` and `layout`.
        batches: Arguments of `batches`, such as `transforms`.
        gather_every: The microbatches from one gathering of the group's places to the next, or
            `None` for a loader that is never saved.
        first_step: The trainer's step at which this data begins. To begin later without a restored
            state is an error, unless this is `None`.
    """

    #: Megatron then saves on data-parallel rank 0 alone, and Bridge restores that on every rank.
    is_save_state_rank_independent = True

    def __init__(
        self,
        dataset: Callable[..., StreamingDataset],
        seq_length: int,
        group: torch.distributed.ProcessGroup,
        *,
        global_batch_size: int,
        context_parallel_size: int = 1,
        pack: Mapping[str, Any] | None = None,
        batches: Mapping[str, Any] | None = None,
        gather_every: int | None = 1000,
        first_step: int | None = 0,
    ) -> None:
        if gather_every is not None and gather_every < 1:
            raise ValueError(f"`gather_every` must be at least 1, but is {gather_every}")
        self._dataset = dataset(batch_size=1, rank=group.rank(), world_size=group.size())
        rows, options = options_for(self._dataset, seq_length, pack or {}, batches or {})
        if context_parallel_size > 1:
            rows = replace(rows, multiple_of=math.lcm(rows.multiple_of, 2 * context_parallel_size))
        self._pack = rows
        self._open = partial(self._dataset.batches, steps=ENDLESS, **options)
        # Any number of data-parallel ranks that Megatron accepts divides the global batch.
        self._batches = self._open(pack=replace(rows, lanes=rows.lanes or global_batch_size))
        self._group = group
        self._gather_every = gather_every
        self._first_step = first_step
        self._num_read = 0
        self._step: int | None = None
        self._state_before_step: dict[str, Any] | None = None

    def __iter__(self) -> "MegatronLoader":
        return self

    def __next__(self) -> dict[str, Any]:
        self._follow_trainer()
        batch = next(self._batches)
        # The group's ranks are at one pipeline stage, so they all come here or none does. The first
        # microbatch counts too, or else short jobs would replay further back with each resume.
        if self._gather_every and self._num_read % self._gather_every == 0:
            self._batches.state_dict(all_ranks=True, group=self._group)
        self._num_read += 1
        return _microbatch(batch)

    def _follow_trainer(self) -> None:
        """Megatron tells a loader nothing, but its rerun state machine counts the steps."""
        machine = get_rerun_state_machine()
        step = machine.current_iteration - 1
        if step == self._step:
            return
        if self._step is None and self._first_step is not None and step > self._first_step:
            raise RuntimeError(
                f"the trainer resumes at step {step}, but no state was restored, so the data would "
                "start over. Restore the loader's state that was saved with the checkpoint, or "
                f"pass `first_step={step}` if this data begins here"
            )
        self._step = step
        if machine.get_mode() != RerunMode.DISABLED:
            self._state_before_step = self._batches.state_dict()

    def save_state(self) -> dict[str, Any]:
        """A state for all ranks. It makes no collective, so any one rank that reads may call it."""
        # The checkpoint is then of the model before a suspect step, which the next job runs again.
        will_rerun = get_rerun_state_machine().state == RerunState.WILL_RERUN_FROM_CHECKPOINT
        if will_rerun and self._state_before_step:
            return self._state_before_step
        return self._batches.state_dict()

    def restore_state(self, state: Mapping[str, Any]) -> None:
        """Goes on from there. Every rank that reads must call it."""
        self._batches.close()
        self._dataset.load_state_dict(state)
        # The run keeps its lanes, whatever the global batch has become.
        self._batches = self._open(pack=self._pack)
        self._first_step = self._step = self._state_before_step = None
        self._num_read = 0

    def close(self) -> None:
        """Stops the reading."""
        self._batches.close()


def _microbatch(batch: dict[str, Any]) -> dict[str, Any]:
    bounds, longest = batch.pop("cu_seq_lens"), batch.pop("max_seqlen")
    batch["tokens"] = batch.pop("input_ids")
    return batch | {
        "padding_mask": batch["sequence_id"] < 0,
        # The fields of `PackedSeqParams`, which Bridge reads.
        "cu_seqlens_q": bounds,
        "cu_seqlens_kv": bounds,
        "max_seqlen_q": longest,
        "max_seqlen_kv": longest,
        # What Core's `get_batch_on_this_cp_rank` reads. A piece's padding is part of it.
        "cu_seqlens": bounds[None],
        "cu_seqlens_padded": None,
    }

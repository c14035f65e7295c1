"""Packed rows as torchtitan's microbatches."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torchtitan.components.data.loader import BaseDataLoader
from torchtitan.components.data.types import TokenizedTrainingMicrobatch
from torchtitan.models.deepseek_v3.mtp import get_mtp_token_counts

from mds_streaming.dataset.state.all_ranks import AllRanks
from mds_streaming.dataset.streaming_dataset import StreamingDataset
from mds_streaming.integrations.shifted import ENDLESS, options_for


class TitanDataLoader(BaseDataLoader):  # type: ignore[misc]
    """A `BaseDataLoader` whose checkpoints resume on any number of ranks.

    A row has `max_context_length` tokens, and `max_num_documents` is shared equally among a
    microbatch's rows. The state is gathered through the default process group.
    """

    @dataclass(kw_only=True, slots=True)
    class Config(BaseDataLoader.Config):  # type: ignore[misc]
        dataset: Callable[..., StreamingDataset]
        """Makes the data set, given `batch_size`, `rank` and `world_size`."""
        pack: Mapping[str, Any] = field(default_factory=dict)
        """Arguments of `Pack`. The trainer decides its `length` and `layout`."""
        batches: Mapping[str, Any] = field(default_factory=dict)
        """Arguments of `batches`, such as `transforms` or `bucket`."""
        repeat: bool = True
        """Whether to go on through any number of epochs, or to end after one."""

    def __init__(
        self,
        config: Config,
        *,
        dp_world_size: int,
        dp_rank: int,
        max_context_length: int,
        num_tokens_per_microbatch: int,
        **_: Any,
    ) -> None:
        rows, rest = divmod(num_tokens_per_microbatch, max_context_length)
        if rest:
            raise ValueError(
                f"a microbatch of {num_tokens_per_microbatch} tokens is no whole number of rows of "
                f"`max_context_length`, {max_context_length}"
            )
        most = self.max_num_documents = config.max_num_documents
        if most is not None and most < rows:
            raise ValueError(f"`max_num_documents` is {most}, but a microbatch has {rows} rows")
        dataset = config.dataset(batch_size=rows, rank=dp_rank, world_size=dp_world_size)
        pack, options = options_for(dataset, max_context_length, config.pack, config.batches)
        if most is not None:
            pieces = min(most // rows, pack.max_pieces or max_context_length)
            pack = replace(pack, max_pieces=pieces)
        steps = ENDLESS if config.repeat else None
        self._batches = dataset.batches(pack=pack, steps=steps, **options)
        # Ranks that share their data have the same lanes, so gathering from all does no harm.
        self._state = AllRanks(self._batches)
        self._mtp_layers = config.num_mtp_layers

    def __iter__(self) -> Iterator[TokenizedTrainingMicrobatch]:
        return map(self._microbatch, self._batches)

    def _microbatch(self, batch: dict[str, Any]) -> TokenizedTrainingMicrobatch:
        tensors = {
            "input": batch["input_ids"].flatten(),
            "labels": batch["labels"].flatten(),
            "positions": batch["position_ids"].flatten(),
            "padding_mask": batch["sequence_id"].flatten() < 0,
        }
        labels, routed = get_mtp_token_counts(
            target_mask=batch["loss_mask"].flatten().bool(),
            positions=tensors["positions"],
            padding_mask=tensors["padding_mask"],
            num_mtp_layers=self._mtp_layers,
        )
        # The trainer's upload doesn't wait, if it is from page-locked memory.
        if torch.accelerator.is_available() and tensors["input"].is_cpu:
            tensors = {name: own.pin_memory() for name, own in tensors.items()}
        return TokenizedTrainingMicrobatch(
            **tensors,
            loss_token_counts=labels if self._mtp_layers else labels[0],
            routing_token_counts=routed,
        )

    def state_dict(self) -> dict[str, Any]:
        """The places of all ranks. Each of them must call this."""
        return self._state.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Goes on from there."""
        self._state.load_state_dict(state_dict)

    def close(self) -> None:
        """Stops the reading."""
        self._batches.close()

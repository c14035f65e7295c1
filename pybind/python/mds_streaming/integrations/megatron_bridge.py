"""The config through which Megatron-Bridge builds a `MegatronLoader`."""

from collections import UserDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, cast

import torch.distributed as dist
from megatron.bridge.data.base import DataloaderConfig, DatasetBuildContext, DatasetProvider
from megatron.core import num_microbatches_calculator as sizes

from mds_streaming.dataset.streaming_dataset import StreamingDataset
from mds_streaming.integrations.megatron import MegatronLoader

_STATE_FOLDERS = {"dataloader_save", "dataloader_load"}


@dataclass(kw_only=True)
class BridgeDataset(DatasetProvider):  # type: ignore[misc]
    """A `ConfigContainer`'s `dataset`. Its fields are `MegatronLoader`'s arguments."""

    dataset: Callable[..., StreamingDataset]
    seq_length: int
    validation: Callable[..., StreamingDataset] | None = None
    """Makes the data set for validation, as `dataset` does for training. It repeats, and begins
    again at a resume. Leave `eval_micro_batch_size` and `eval_context_parallel_size` unset."""
    pack: dict[str, Any] = field(default_factory=dict)
    batches: Mapping[str, Any] = field(default_factory=dict)
    gather_every: int = 1000
    first_step: int = 0
    dataloader_type: str = "external"

    # Otherwise Bridge's middle pipeline stages read no batch, and attend across documents.
    skip_getting_attention_mask_from_dataset = False

    def __setattr__(self, name: str, value: Any) -> None:
        # Bridge's overrides drop the functions from a plain `dict`, but leave other objects alone.
        super().__setattr__(name, UserDict(value) if name == "batches" else value)

    def build_datasets(
        self, context: DatasetBuildContext
    ) -> tuple[MegatronLoader, MegatronLoader | None, None]:
        """The loaders for training and validation. Bridge calls this on every rank."""
        for name in {own.name for own in fields(DataloaderConfig)} - _STATE_FOLDERS:
            if getattr(self, name) != getattr(BridgeDataset, name):
                raise ValueError(f"`{name}` is for Bridge's own loaders, so leave it unset")
        if (rows := sizes.get_micro_batch_size()) != 1:
            raise ValueError(
                f"`micro_batch_size` is {rows}, but Megatron takes one packed row at a time. Set "
                "it to 1, and raise `seq_length` for more tokens"
            )
        groups = context.pg_collection
        loader_of = partial(
            MegatronLoader,
            seq_length=self.seq_length,
            group=_with_gloo(getattr(groups, "dp_gtp_remat", None) or groups.dp),
            context_parallel_size=groups.cp.size(),
            global_batch_size=sizes.get_current_global_batch_size(),
            pack=self.pack,
            batches=self.batches,
        )
        training = loader_of(
            self.dataset, gather_every=self.gather_every, first_step=self.first_step
        )
        if self.validation is None:
            return training, None, None
        return training, loader_of(self.validation, gather_every=None, first_step=None), None


def _with_gloo(group: dist.ProcessGroup) -> dist.ProcessGroup:
    """The same ranks, in a group that doesn't wait for the GPU. Every rank must call this."""
    members: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(members, tuple(dist.get_process_group_ranks(group)))
    own, _ = dist.new_subgroups_by_enumeration(sorted(set(members)), backend="gloo")
    return cast(dist.ProcessGroup, own)

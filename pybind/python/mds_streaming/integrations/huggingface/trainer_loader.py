"""The loader that Hugging Face's `Trainer` trains from, and its resume."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from mds_streaming.dataset.state.all_ranks import WORKERS
from mds_streaming.dataset.streaming_dataset import StreamingDataset
from mds_streaming.loader.dataloader import StreamingDataLoader


class TrainerBatches(IterableDataset[Any]):
    """On a resume, Trainer discards the batches that it has had. It gets placeholders for them."""

    def __init__(
        self,
        dataset: StreamingDataset,
        loader: StreamingDataLoader,
        seeds: tuple[int, int],
        for_model: Callable[[Any], Any],
    ) -> None:
        self.dataset = dataset
        self.loader = loader
        self._seeds = seeds
        self._for_model = for_model
        self._placeholders = 0
        #: The batches in the run, as Trainer counts them.
        self.steps: int | None = loader._batch_options.get("steps")

    @property
    def is_one_run(self) -> bool:
        """Whether all steps are one epoch to Trainer, since lanes cross epochs unevenly."""
        return self.loader._has_lanes()

    def __len__(self) -> int:
        # Trainer counts examples by this, and batches by its loader's.
        return self.dataset.epoch_size

    def __iter__(self) -> Iterator[Any]:
        placeholders, self._placeholders = self._placeholders, 0
        yield from [None] * placeholders
        # A generator of its own leaves alone the one that dropout uses.
        assert self.loader.generator is not None
        self.loader.generator.manual_seed(
            hash((*self._seeds, self.dataset.next_epoch, placeholders))
        )
        yield from map(self._for_model, self.loader)

    def resume(self, saved: dict[str, Any] | None, step: int, accumulation: int) -> None:
        if self.is_one_run:
            return self._resume_run(saved, step * accumulation)
        dataset = self.dataset
        if saved:
            self.loader.load_state_dict(saved)
            check_even(dataset, self.loader.drop_last)
        epoch, steps = divmod(step, max(1, -(-len(self.loader) // accumulation)))
        self._placeholders = steps * accumulation
        dataset.set_epoch(epoch)
        if not saved and steps:
            own = self._placeholders * (dataset.batch_size or 1)
            consumed = dataset._rank.consumed_by_all(dataset._job(), own)
            dataset.load_state_dict(dataset.state_dict(0, True))
            dataset.load_state_dict(dataset.state_dict(consumed, True))
        if saved and WORKERS in saved:
            # Each worker goes on from its own place, which no count of batches can be held against.
            return
        start = dataset._rank.shared().next()
        left = dataset._job().batches(start, self.loader.drop_last)
        # An epoch that began before shards were added is shorter than those that Trainer expects.
        is_in_step = start.leaves_out_shards or self._placeholders + left == len(self.loader)
        if start.epoch != epoch or not is_in_step:
            raise ValueError(
                f"the checkpoint's step {step} is another place in the data than it was when "
                "saved: resume with the same global batch size and the same data"
            )

    def _resume_run(self, saved: dict[str, Any] | None, batches: int) -> None:
        self._placeholders = batches
        # With other gradient accumulation, the rows so far were another number of batches.
        surplus = saved["step"] - batches if saved and batches else 0
        steps = (self.steps or 0) + surplus
        self.loader._batch_options = {**self.loader._batch_options, "steps": steps}
        if batches == 0:
            return self.dataset.set_epoch(0)
        if not saved:
            raise ValueError(
                "the checkpoint has no state of the data set, and the rows of lanes can't be "
                "found without it: resume from one that StreamingTrainer saved"
            )
        self.dataset.load_state_dict(saved)


class TrainerLoader(DataLoader[Any]):
    dataset: TrainerBatches

    def __init__(self, batches: TrainerBatches) -> None:
        super().__init__(batches, None, collate_fn=as_it_is, generator=torch.Generator())

    def __len__(self) -> int:
        return self.dataset.steps or len(self.dataset.loader)

    def set_epoch(self, epoch: int) -> None:
        if not self.dataset.is_one_run:
            self.dataset.dataset.set_epoch(epoch)


def check_even(dataset: StreamingDataset, drop_last: bool) -> None:
    start = dataset._rank.shared().next()
    if not all(dataset._job().is_even(where, drop_last) for where in [start, start.rewound()]):
        raise ValueError(
            "ranks would get unequal numbers of batches, and wait for each other for ever: train "
            "without `evaluation` and `device_per_stream`, and resume on a number of nodes that "
            "divides `num_canonical_nodes`, or is a multiple of it"
        )


def as_it_is(batch: Any) -> Any:
    return batch

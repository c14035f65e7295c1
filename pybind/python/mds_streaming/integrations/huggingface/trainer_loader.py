"""The loader that Hugging Face's `Trainer` trains from, and its resume."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from mds_streaming.dataset.state.all_ranks import WORKERS
from mds_streaming.dataset.streaming_dataset import StreamingDataset
from mds_streaming.loader.dataloader import StreamingDataLoader


class TrainerBatches(IterableDataset[Any]):
    """On a resume, Trainer discards the batches that it has had. It gets placeholders for them.

    Trainer gets each of the loader's batches `repeats` times in a row.
    """

    def __init__(
        self,
        dataset: StreamingDataset,
        loader: StreamingDataLoader,
        seeds: tuple[int, int],
        for_model: Callable[[Any], Any],
        repeats: int,
    ) -> None:
        self.dataset = dataset
        self.loader = loader
        self._seeds = seeds
        self._for_model = for_model
        self._repeats = repeats
        self._placeholders = 0
        #: The loader's state before its latest batch, while that has repeats left.
        self._before_repeats: dict[str, Any] | None = None
        #: The loader's batches in the run, if all are one epoch to Trainer.
        self.steps: int | None = loader._batch_options.get("steps")

    def __len__(self) -> int:
        # Trainer counts examples by this, and batches by its loader's.
        return self.dataset.epoch_size

    def per_epoch(self) -> int:
        """The batches that Trainer gets."""
        return (self.steps or len(self.loader)) * self._repeats

    def __iter__(self) -> Iterator[Any]:
        placeholders, self._placeholders = self._placeholders, 0
        yield from [None] * placeholders
        # A generator of its own leaves alone the one that dropout uses.
        assert self.loader.generator is not None
        self.loader.generator.manual_seed(
            hash((*self._seeds, self.dataset.next_epoch, placeholders))
        )
        if self._repeats == 1:
            yield from map(self._for_model, self.loader)
            return
        before, had = self.loader.state_dict(), placeholders % self._repeats
        for batch in map(self._for_model, self.loader):
            for repeat in range(had + 1, self._repeats + 1):
                self._before_repeats = before if repeat < self._repeats else None
                yield batch
            before, had = self.loader.state_dict(), 0

    def state_dict(self) -> dict[str, Any] | None:
        """Every rank must call this. Where batches repeat, all ranks read the same ones."""
        return self._before_repeats or self.loader.state_dict(all_ranks=True)

    def resume(self, saved: dict[str, Any] | None, step: int, accumulation: int) -> int:
        """Goes on after Trainer's `step`. Gives the number of batches that it has had."""
        steps_per_epoch = max(1, -(-self.per_epoch() // accumulation))
        epoch, steps = (0, step) if self.steps else divmod(step, steps_per_epoch)
        self._placeholders = steps * accumulation
        batches = self._placeholders // self._repeats
        if step and not saved and self.loader._has_lanes():
            raise ValueError(
                "the checkpoint has no state of the data set, and the rows of lanes can't be "
                "found without it: resume from one that StreamingTrainer saved"
            )
        if self.steps:
            self._resume_run(saved if batches else None, batches)
        elif self.loader._has_lanes():
            if saved:
                self.loader.load_state_dict(saved)
            self.dataset.set_epoch(epoch)
        elif not self._resume_epoch(saved, epoch, batches):
            raise ValueError(
                f"the checkpoint's step {step} is another place in the data than it was when "
                "saved: resume with the same global batch size and the same data"
            )
        return epoch * self.per_epoch() + self._placeholders

    def _resume_epoch(self, saved: dict[str, Any] | None, epoch: int, batches: int) -> bool:
        """Gives whether the state is that of so many batches into this epoch."""
        dataset = self.dataset
        if saved:
            self.loader.load_state_dict(saved)
            check_even(dataset, self.loader.drop_last)
        dataset.set_epoch(epoch)
        if not saved and batches:
            own = batches * (dataset.batch_size or 1)
            consumed = dataset._rank.consumed_by_all(dataset._job(), own)
            dataset.load_state_dict(dataset.state_dict(0, True))
            dataset.load_state_dict(dataset.state_dict(consumed, True))
        if saved and WORKERS in saved:
            # Each worker goes on from its own place, which no count of batches can be held against.
            return True
        start = dataset._rank.shared().next()
        left = dataset._job().batches(start, self.loader.drop_last)
        # An epoch that began before shards were added is shorter than those that Trainer expects.
        is_in_step = start.leaves_out_shards or batches + left == len(self.loader)
        return start.epoch == epoch and is_in_step

    def _resume_run(self, saved: dict[str, Any] | None, batches: int) -> None:
        # With other gradient accumulation, the rows so far were another number of batches.
        surplus = saved["step"] - batches if saved else 0
        steps = (self.steps or 0) + surplus
        self.loader._batch_options = {**self.loader._batch_options, "steps": steps}
        if saved:
            self.dataset.load_state_dict(saved)
        else:
            self.dataset.set_epoch(0)


class TrainerLoader(DataLoader[Any]):
    dataset: TrainerBatches

    def __init__(self, batches: TrainerBatches) -> None:
        super().__init__(batches, None, collate_fn=as_it_is, generator=torch.Generator())

    def __len__(self) -> int:
        return self.dataset.per_epoch()

    def set_epoch(self, epoch: int) -> None:
        if not self.dataset.steps:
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

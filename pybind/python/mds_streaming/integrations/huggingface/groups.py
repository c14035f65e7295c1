"""GRPO and RLOO, which compare several completions of each prompt.

A prompt's group may span ranks, and a generation may have fewer prompts than there are ranks. So
every rank reads all prompts, and takes its share of their copies.
"""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object

from mds_streaming.dataset.streaming_dataset import StreamingDataset


@dataclass(frozen=True)
class Groups:
    #: The prompts of one generation, over all ranks.
    prompts: int
    #: The completions of each.
    size: int
    #: Those of all completions that this rank makes.
    share: slice
    #: The batches that are trained on for each generation.
    repeats: int

    @classmethod
    def of(cls, trainer: Any, ranks: int) -> "Groups":
        """`ranks` are the data-parallel ones."""
        args = trainer.args
        own = trainer._train_batch_size * args.steps_per_generation
        prompts, rest = divmod(own * ranks, trainer.num_generations)
        if rest:
            raise ValueError(
                f"{own * ranks} completions are generated at once, which `num_generations` must "
                "divide: change the batch size or `steps_per_generation`"
            )
        rank = args.process_index // (args.world_size // ranks)
        repeats = trainer.num_iterations * args.steps_per_generation
        return cls(prompts, trainer.num_generations, slice(rank * own, (rank + 1) * own), repeats)

    def give_all_ranks(self, dataset: StreamingDataset) -> None:
        _, ranks, _ = dataset._rank.world()[0]
        if ranks != (dataset.replication or 1):
            dataset.replication = ranks

    def copies(self, prompts: list[Any]) -> list[Any]:
        """TRL writes to the samples, so no two may be the same object."""
        completions = range(len(prompts) * self.size)[self.share]
        return [copy.deepcopy(prompts[at // self.size]) for at in completions]

    def save(self, trainer: Any, checkpoint: Path) -> None:
        """Completions that are still to be trained on came from weights that no longer exist."""
        if trainer._step % self.repeats:
            checkpoint.mkdir(parents=True, exist_ok=True)
            torch.save(trainer._buffered_inputs, self._file(trainer, checkpoint))

    def resume(self, trainer: Any, checkpoint: str | None, batches: int) -> None:
        """`batches` have been trained on."""
        trainer._step, trainer._buffered_inputs = batches, []
        if not (checkpoint and batches % self.repeats):
            return
        file = self._file(trainer, Path(checkpoint))
        if all(gather_object([file.exists()])):
            trainer._buffered_inputs = torch.load(file, trainer.args.device, weights_only=True)
            return
        # TRL then generates for the same prompts again, and works its place out from the step.
        trainer._buffered_inputs = None
        assumed = trainer.state.global_step * trainer.args.gradient_accumulation_steps
        if (assumed - batches) % self.repeats:
            raise ValueError(
                "the checkpoint is from the middle of a generation, and lacks these ranks' "
                "completions: resume with the ranks and the batch size that saved it"
            )

    def _file(self, trainer: Any, checkpoint: Path) -> Path:
        args = trainer.args
        shape = f"{args.world_size}x{trainer._train_batch_size}"
        return checkpoint / f"completions_{args.process_index}_of_{shape}.pt"

"""Pre-trains a small Llama on ten raw sources, as a job file says, and resumes if it was stopped.

python examples/pretrain_corpus.py corpus
torchrun --nproc-per-node 2 examples/pretrain.py examples/pretrain.yaml checkpoints

Between two starts you may change the number of ranks, and edit the job: add a source, `exclude`
documents, make rows longer, or change the weights that are still to come.
"""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from transformers import LlamaConfig, LlamaForCausalLM

from mds_streaming import AllRanks, StreamingDataset

SAVE_EVERY = 4


def fill_in_the_middle(code: str, rng: np.random.Generator) -> str:
    if rng.random() < 0.5:
        return code
    start, end = sorted(rng.integers(len(code) + 1, size=2))
    return f"<prefix>{code[:start]}<suffix>{code[end:]}<middle>{code[start:end]}"


def token_losses(model: torch.nn.Module, batch: dict[str, Any]) -> torch.Tensor:
    """The loss of each token that is trained on. A label is predicted from the place before it."""
    labels = batch.pop("labels")[:, 1:]
    is_trained = labels != -100
    logits = model(**batch).logits[:, :-1]
    return cross_entropy(logits[is_trained], labels[is_trained], reduction="none")


@torch.no_grad()
def validate(model: torch.nn.Module, dataset: StreamingDataset, device: str) -> dict[str, float]:
    """One pass over what all sources hold out gives a loss for each."""
    sums = torch.zeros(2, dataset.num_streams, device=device)
    held_out = dataset.held_out()
    for batch in held_out.batches(**held_out.batch_options, tensors="torch", device=device):
        del batch["sample_id"]
        streams = batch.pop("stream_id")[:, 1:][batch["labels"][:, 1:] != -100]
        losses = token_losses(model, batch)
        sums.index_add_(1, streams, torch.stack([losses, torch.ones_like(losses)]))
    dist.all_reduce(sums)
    return dict(zip(dataset.stream_names, (sums[0] / sums[1]).tolist(), strict=True))


def main(job: str, checkpoints: Path) -> None:
    device = f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu"
    if device != "cpu":
        torch.cuda.set_device(device)
    dist.init_process_group("gloo" if device == "cpu" else "cpu:gloo,cuda:nccl")
    say = print if dist.get_rank() == 0 else lambda _: None

    dataset = StreamingDataset.from_config(
        job, functions={"fill_in_the_middle": fill_in_the_middle}
    )
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    llama = LlamaForCausalLM(LlamaConfig(vocab_size=50257, num_hidden_layers=1, **sizes))
    model = DistributedDataParallel(llama.to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    batches = dataset.batches(**dataset.batch_options, tensors="torch", device=device)

    def state() -> dict[str, Any]:
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "data": AllRanks(batches)}

    # DCP writes this file last.
    if saved := sorted(checkpoints.glob("*/.metadata")):
        loaded = state()
        dcp.load(loaded, checkpoint_id=saved[-1].parent)
        set_state_dict(
            model, optimizer, model_state_dict=loaded["model"], optim_state_dict=loaded["optimizer"]
        )

    for step, batch in enumerate(batches, batches.state_dict()["step"]):
        losses = token_losses(model, batch)
        totals = torch.stack([losses.detach().sum(), losses.new_tensor(len(losses))])
        dist.all_reduce(totals)
        # The mean over all ranks' tokens, so that the number of ranks makes no difference.
        (losses.sum() * dist.get_world_size() / totals[1]).backward()
        optimizer.step()
        optimizer.zero_grad()
        say(f"step {step}: loss {totals[0] / totals[1]:.4f}")
        if (step + 1) % SAVE_EVERY == 0:
            dcp.save(state(), checkpoint_id=checkpoints / f"{step + 1:09}")

    for name, loss in validate(llama, dataset, device).items():
        say(f"held out of {name}: loss {loss:.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))

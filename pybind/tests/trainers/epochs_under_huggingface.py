"""`num_train_epochs` with rows that must be counted. Two ranks train, and then three resume."""

import filecmp
import json
import os
from collections import Counter

import pytest
import torch
import torch.distributed as dist
from common import DATA, SCRATCH, passed
from transformers import TrainerCallback, TrainingArguments

from documents import numbered_tokens
from mds_streaming import Pack, Pad, StreamingDataset
from mds_streaming.huggingface import StreamingTrainer

RANKS = int(os.environ["WORLD_SIZE"])
DOCUMENTS = [numbered_tokens(number).tolist() for number in range(61)]


class Counting(torch.nn.Module):
    """A weight's gradient is the number of times that its token has been trained on."""

    def __init__(self):
        super().__init__()
        self.times = torch.nn.Parameter(torch.zeros(6200))

    def forward(self, input_ids, labels=None, position_ids=None):
        ids = input_ids.long() if labels is None else labels.clamp(min=0)
        return {"loss": -self.times[ids].sum()}


class Summing(StreamingTrainer):
    """With a learning rate of 1, a step adds up the gradients of all its rows."""

    loss_is_scaled_for_ga = True

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        return (outputs["loss"], outputs) if return_outputs else outputs["loss"] * RANKS


class Epochs(TrainerCallback):
    def __init__(self):
        self.evaluated = []

    def on_evaluate(self, args, state, control, model, **_):
        times = model.times.round().int().tolist()
        self.evaluated.append((state.epoch, {at: n for at, n in enumerate(times) if at and n}))


def halves(ids):
    if len(ids) > 2:
        yield from [ids[:2], ids[2:]]


def collate(samples):
    assert all(list(sample) == ["input_ids"] for sample in samples)
    return {"input_ids": torch.cat([torch.tensor(it["input_ids"]).long() for it in samples])[None]}


def train(name, options, checkpoint=None, **arguments):
    settings = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 6 // RANKS}
    settings |= {"num_train_epochs": 3, "eval_strategy": "epoch", "save_steps": 1}
    settings |= {"optim": "sgd", "learning_rate": 1, "lr_scheduler_type": "constant"}
    settings |= {"max_grad_norm": 0, "use_cpu": True, "report_to": [], "disable_tqdm": True}
    args = TrainingArguments(SCRATCH / ("resumed" if checkpoint else name), **settings | arguments)
    data = {"train_dataset": StreamingDataset(local=DATA, shuffle=True)}
    data["eval_dataset"] = StreamingDataset(local=DATA, subset=range(5))
    trainer = Summing(Counting(), args, callbacks=[epochs := Epochs()], **data, **options)
    trainer.train(checkpoint and f"{SCRATCH}/{name}/checkpoint-{checkpoint}")
    dist.barrier()
    return trainer, epochs.evaluated


halved = {"transforms": {"input_ids": halves}}
padded = {"pad": {"input_ids": Pad()}, "dtypes": {"input_ids": "int64"}}
short_tokens = [token for own in DOCUMENTS if len(own) <= 20 for token in own[1:]]
long_tokens = [token for own in DOCUMENTS if len(own) > 2 for token in own]
for name, options, tokens in [
    ("packed", {"pack": Pack(20, method="best_fit", overlong="drop")}, short_tokens),
    ("padded", halved | padded, long_tokens),
    ("collated", halved | {"data_collator": collate}, long_tokens),
]:
    expected = [(epoch, dict(Counter(tokens * epoch))) for epoch in [1, 2, 3]]
    if RANKS == 2:
        unbroken, evaluated = train(name, options)
        assert evaluated == expected and unbroken.state.global_step == unbroken.state.max_steps
    first = json.loads((SCRATCH / name / "checkpoint-1/trainer_state.json").read_text())
    steps = first["max_steps"] // 3
    assert steps > 1
    for stop in [1, steps, 2 * steps - 1]:
        resumed, evaluated = train(name, options, stop)
        assert evaluated == expected[stop // steps :], (name, stop)
        assert resumed.state.global_step == 3 * steps
        # With another batch size, an epoch's last rows are spread otherwise.
        for step in range(stop + 1, 3 * steps) if RANKS == 2 else []:
            ours, theirs = (SCRATCH / own / f"checkpoint-{step}" for own in ["resumed", name])
            assert filecmp.cmp(ours / "model.safetensors", theirs / "model.safetensors", False)
        dist.barrier()

with pytest.raises(ValueError, match="keep the product"):
    train(name, options, 1, per_device_train_batch_size=1)
passed()

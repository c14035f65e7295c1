"""Trains a small GPT with Hugging Face's Trainer, and resumes if it was stopped.

mds convert corpus.txt --format lines --out tokens --tokenizer openai-community/gpt2 \
    --concat-tokens 128 --eos-text '<|endoftext|>'
torchrun --nproc-per-node 2 examples/train_gpt.py tokens checkpoints
"""

import sys
from pathlib import Path
from typing import Any

import torch
from transformers import GPT2Config, GPT2LMHeadModel, TrainingArguments

from mds_streaming import Split, StreamingDataset
from mds_streaming.huggingface import StreamingTrainer


def collate(samples: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    tokens = torch.stack([torch.from_numpy(sample["tokens"]) for sample in samples]).long()
    return {"input_ids": tokens, "labels": tokens}


data, checkpoints = sys.argv[1:]
trainer = StreamingTrainer(
    args=TrainingArguments(
        checkpoints,
        per_device_train_batch_size=4,
        learning_rate=0.01,
        max_steps=20,
        save_steps=10,
        remove_unused_columns=False,
        use_cpu=not torch.cuda.is_available(),
        report_to=[],
    ),
    model=GPT2LMHeadModel(GPT2Config(n_layer=2, n_head=2, n_embd=32)),
    data_collator=collate,
    train_dataset=StreamingDataset(local=data, shuffle=True, subset=Split("train", 0.05)),
    eval_dataset=StreamingDataset(local=data, subset=Split("validation", 0.05)),
)
trainer.train(resume_from_checkpoint=any(Path(checkpoints).glob("checkpoint-*")))
loss = trainer.evaluate()["eval_loss"]
if trainer.is_world_process_zero():
    print(f"validation loss {loss:.2f}")

"""The oldest supported transformers, with plain and with packed batches."""

# ruff: noqa: E402

import sys

# It is installed for the newest transformers, and needs that one's `huggingface_hub`.
sys.modules["kernels"] = None

import pytest
import torch
import transformers
from transformers import LlamaConfig, LlamaForCausalLM, TrainingArguments

from mds_streaming import Pack, StreamingDataset
from mds_streaming.huggingface import StreamingTrainer

assert transformers.__version__ == "4.53.0"
data, scratch = sys.argv[1:]


def collate(samples):
    ids = torch.tensor([[int(sample["input_ids"][0]) % 97] * 2 for sample in samples])
    return {"input_ids": ids, "labels": ids}


def train(options, step=None):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=97, num_hidden_layers=1, **sizes))
    steps = {"max_steps": 9, "save_steps": 4, "per_device_train_batch_size": 32}
    args = TrainingArguments(scratch, **steps, use_cpu=True, report_to=[], disable_tqdm=True)
    dataset = StreamingDataset(local=data, shuffle=True)
    trainer = StreamingTrainer(model, args, train_dataset=dataset, **options)
    trainer.train(step and f"{scratch}/checkpoint-{step}")
    return model.lm_head.weight, trainer.evaluate(StreamingDataset(local=data))["eval_loss"]


small_ids = {"input_ids": lambda ids: ids.astype("int64") % 97}
packed = {"transforms": small_ids, "pack": Pack(8)}
# Only FlashAttention heeds `position_ids` in this version.
with pytest.raises(ValueError, match="doesn't keep packed documents apart"):
    train(packed)
for options in [{"data_collator": collate}, packed | {"attend_across_documents": True}]:
    weights, loss = train(options)
    for step in [4, 8]:
        resumed, resumed_loss = train(options, step)
        assert torch.equal(resumed, weights) and resumed_loss == loss < 5

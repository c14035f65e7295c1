"""Trainer with packed and with bucketed batches: a resume, also with other accumulation."""

import pytest
import torch
import torch.distributed as dist
from common import DATA, SCRATCH, passed
from transformers import LlamaConfig, LlamaForCausalLM, TrainingArguments

from mds_streaming import Pack, Pad, StreamingDataset
from mds_streaming.huggingface import StreamingTrainer
from mds_streaming.transforms import Apply

SMALL_IDS = {"input_ids": lambda ids: ids.astype("int64") % 97 + 1}
LABELLED = {
    "input_ids": Apply(
        lambda ids: (ids.astype("int64") % 97 + 1,) * 2, output=["input_ids", "labels"]
    )
}
PACKED = {"transforms": SMALL_IDS, "pack": Pack(32)}
BUCKETED = {"transforms": LABELLED, "pad": {"input_ids": Pad()}, "bucket": 4}


def trainer_of(name, options, **arguments):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    model = LlamaForCausalLM(LlamaConfig(vocab_size=98, **sizes))
    model.rows = []
    model.register_forward_pre_hook(
        lambda _, __, given: model.rows.extend(given["input_ids"].tolist() * model.training),
        with_kwargs=True,
    )
    usual = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2, "save_steps": 5}
    usual |= {
        "use_cpu": True,
        "report_to": [],
        "disable_tqdm": True,
        "lr_scheduler_type": "constant",
    }
    dataset = StreamingDataset(local=DATA, shuffle=True)
    return StreamingTrainer(
        model,
        TrainingArguments(SCRATCH / name, **usual | arguments),
        train_dataset=dataset,
        **options,
    )


def train(name, options, step=None, **arguments):
    trainer = trainer_of(name, options, **arguments)
    trainer.train(step and f"{SCRATCH}/unbroken/checkpoint-{step}")
    dist.barrier()
    return trainer


for options, length, steps in [
    (PACKED, {"max_steps": 12}, 12),
    (BUCKETED, {"num_train_epochs": 1}, 13),
]:
    unbroken = train("unbroken", options, **length).model
    assert len(unbroken.rows) == steps * 8
    for step in [5, 10]:
        resumed = train("resumed", options, step, **length).model
        assert resumed.rows == unbroken.rows[step * 8 :]
        assert all(map(torch.equal, resumed.parameters(), unbroken.parameters()))
    halved = train("resumed", options, 5, gradient_accumulation_steps=1, max_steps=9)
    assert halved.model.rows == unbroken.rows[40:56]

    # Each token counts once, though the rows don't fill the last global batch.
    dataset = StreamingDataset(local=DATA)
    documents = [
        torch.tensor(SMALL_IDS["input_ids"](dataset[at]["input_ids"])) for at in range(203)
    ]
    rows = [row for own in documents for row in own.split(32 if options is PACKED else 99)]
    output = halved.predict(dataset)
    assert [own[own >= 0].tolist()[-1:] for own in output.label_ids] == [
        row[options is PACKED :].tolist()[-1:] for row in rows
    ]
    with torch.no_grad():
        logits = torch.cat([halved.model(input_ids=row[None]).logits[0, :-1] for row in rows])
    expected = torch.nn.functional.cross_entropy(logits, torch.cat([row[1:] for row in rows]))
    assert output.metrics["test_loss"] == pytest.approx(expected.item(), rel=1e-6)

train("unbroken", PACKED, max_steps=5)
with pytest.raises(ValueError, match="set `max_steps`"):
    train("refused", PACKED, 5)
with pytest.raises(ValueError, match="no `data_collator`"):
    trainer_of("refused", {**PACKED, "data_collator": list})
passed()

"""Trainer, and plain accelerate: with our classes, and unmodified."""

import json

import pytest
import torch
import torch.distributed as dist
from accelerate import Accelerator
from common import (
    BATCH,
    BATCHES,
    DATA,
    EPOCHS,
    SAMPLES,
    SCRATCH,
    STOPS,
    Logged,
    Model,
    check_resumed,
    check_unbroken,
    passed,
)
from torch.utils.data import DataLoader, IterableDataset
from transformers import Trainer, TrainingArguments

from mds_streaming import StreamingDataLoader, StreamingDataset
from mds_streaming.huggingface import StreamingTrainer, StreamingTrainerMixin


class Own(StreamingTrainerMixin, Trainer):
    pass


def trainer_of(kind, dataset, name="other", **options):
    usual = {"per_device_train_batch_size": BATCH, "num_train_epochs": EPOCHS, "save_steps": 1}
    usual |= {"learning_rate": 0.1, "use_cpu": True, "report_to": [], "disable_tqdm": True}
    arguments = TrainingArguments(SCRATCH / name, **usual | options)
    return kind(model=Model(), args=arguments, train_dataset=dataset)


def train(kind, dataset, step=None, **options):
    trainer = trainer_of(kind, dataset, "resumed" if step else "unbroken", **options)
    trainer.train(step and f"{SCRATCH}/unbroken/checkpoint-{step}")
    dist.barrier()
    return trainer.model, dataset


def check_trainer():
    workers = {"dataloader_num_workers": 2, "dataloader_persistent_workers": True}
    for kind, accumulation, options in [(Own, 3, workers), (StreamingTrainer, 1, {})]:
        options["gradient_accumulation_steps"] = accumulation
        unbroken, _ = train(kind, Logged(batch_size=None), **options)
        check_unbroken(unbroken)
        steps = -(-BATCHES // accumulation)
        for step, stop in [
            (2, 2 * accumulation),
            (steps, BATCHES),
            (steps + 1, BATCHES + accumulation),
        ]:
            check_resumed(*train(kind, Logged(), step, **options), unbroken, stop)

    with pytest.raises(ValueError, match="same global batch size"):
        train(Own, Logged(), 2, gradient_accumulation_steps=2)
    with pytest.raises(ValueError, match="can't give the same order"):
        train(Own, Logged(shuffle=False), 2)
    dist.barrier()
    if dist.get_rank() == 0:
        path = SCRATCH / "unbroken/checkpoint-9/trainer_state.json"
        state = json.loads(path.read_text())
        del state["stateful_callbacks"]["mds_streaming"]
        path.write_text(json.dumps(state))
    dist.barrier()
    check_resumed(*train(Own, Logged(), 9, ignore_data_skip=True), unbroken, 9)

    # 64 canonical nodes pad the epoch beyond its `len`.
    check_unbroken(train(Own, Logged(num_canonical_nodes=64))[0], 8, 27)
    predicted = trainer_of(Own, None, label_names=[]).predict(Logged()).predictions
    assert sorted(predicted[-1].tolist()) == list(range(SAMPLES))
    trainer, dataset = trainer_of(Own, None), Logged(batch_size=None)
    assert trainer.get_eval_dataloader(dataset) is trainer.get_eval_dataloader(dataset)
    for size in [8, 4]:
        trainer_of(Own, dataset, per_device_train_batch_size=size).get_train_dataloader()
        assert dataset.batch_size == size
    for dataset, cause in [
        (Logged(batch_size=3), "leave out"),
        (Logged(world_size=1), "data-parallel"),
        (Logged(evaluation=True, subset=range(97)), "unequal numbers"),
    ]:
        with pytest.raises(ValueError, match=cause):
            train(Own, dataset)


class Wrapper(IterableDataset):
    def __iter__(self):
        yield from StreamingDataset(local=DATA, batch_size=BATCH, columns=["id"])


def check_unmodified():
    for dispatches in [None, False]:
        config = {"accelerator_config": {"dispatch_batches": dispatches}}
        with pytest.raises(RuntimeError, match="StreamingTrainer"):
            train(Trainer, Logged(), **config)
    accelerator = Accelerator(cpu=True)
    with pytest.raises(RuntimeError, match=r"leave it out of `accelerator\.prepare`"):
        list(accelerator.prepare(StreamingDataLoader(Logged(), BATCH)))
    if accelerator.is_main_process:
        with pytest.raises(RuntimeError, match="never be trained on"):
            list(accelerator.prepare(DataLoader(Wrapper(), BATCH, num_workers=1)))
    # With all the data on each rank, accelerate's way is right.
    whole = accelerator.prepare(DataLoader(Logged(world_size=1), BATCH))
    assert {it for batch in whole for it in accelerator.gather(batch["id"]).tolist()} == set(
        range(SAMPLES)
    )


def accelerated(stop=None):
    accelerator, dataset, model = Accelerator(cpu=True), Logged(), Model()
    loader = StreamingDataLoader(dataset, BATCH, generator=torch.Generator())
    parallel, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters()))
    accelerator.register_for_checkpointing(loader)
    if stop:
        accelerator.load_state(SCRATCH / f"accelerate/{stop}")
    for epoch in range(dataset.next_epoch, EPOCHS):
        dataset.set_epoch(epoch)
        for batch in loader:
            optimizer.zero_grad()
            accelerator.backward(parallel(**batch)["loss"])
            optimizer.step()
            if not stop:
                accelerator.save_state(SCRATCH / f"accelerate/{len(model.batches)}")
    dist.barrier()
    return model, dataset


check_trainer()
check_unmodified()
unbroken, _ = accelerated()
check_unbroken(unbroken)
for stop in STOPS:
    check_resumed(*accelerated(stop), unbroken, stop)
passed()

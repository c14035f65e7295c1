"""Lightning with packed batches. It saves rank 0's loader alone, which so needs all lanes."""

import lightning
import pytest
import torch
from common import DATA, SCRATCH, passed
from lightning.pytorch.callbacks import ModelCheckpoint

from mds_streaming import Pack, Pad, StreamingDataLoader, StreamingDataset


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.batches = []

    def training_step(self, batch):
        self.batches.append(batch["input_ids"].tolist())
        return self.weight.square()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def train(name, epochs, step=None, **options):
    module = Module()
    every_step = ModelCheckpoint(SCRATCH, f"{name}-{{step}}", every_n_train_steps=1, save_top_k=-1)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saving = {"enable_checkpointing": False} if step else {"callbacks": [every_step]}
    shape = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "max_epochs": epochs}
    loader = StreamingDataLoader(
        StreamingDataset(local=DATA, batch_size=8, shuffle=True), **options
    )
    path = step and SCRATCH / f"{name}-step={step}.ckpt"
    lightning.Trainer(**shape, **quiet, **saving).fit(module, loader, ckpt_path=path)
    return module.batches


BUCKETED = {"pad": {"input_ids": Pad()}, "dtypes": {"input_ids": "int64"}, "bucket": 3}
for name, epochs, options in [
    ("packed", 1, {"pack": Pack(32), "steps": 26}),
    ("bucketed", 2, BUCKETED),
]:
    unbroken = train(name, epochs, **options)
    assert len(unbroken) == 26
    for step in [4, 13, 17]:
        assert train(name, epochs, step, **options) == unbroken[step:], (name, step)
with pytest.raises(ValueError, match="pass `steps`"):
    train("refused", 1, pack=Pack(32))
passed()

"""Lightning, which starts its second rank by itself, after the first has made its data set."""

import lightning
import torch
from common import (
    BATCH,
    BATCHES,
    EPOCHS,
    SCRATCH,
    STOPS,
    Logged,
    Model,
    check_resumed,
    check_unbroken,
    passed,
)
from lightning.pytorch.callbacks import ModelCheckpoint

from mds_streaming import StreamingDataLoader


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        # Lightning saves no generator's state.
        self.model = Model(dropout=0)

    def training_step(self, batch):
        return self.model(**batch)["loss"]

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def train(workers, saved=None):
    dataset, module = Logged(), Module()
    steps = ModelCheckpoint(SCRATCH, f"{workers}-{{step}}", every_n_train_steps=1, save_top_k=-1)
    epochs = ModelCheckpoint(SCRATCH, f"{workers}-{{epoch}}", save_top_k=-1)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saving = {"enable_checkpointing": False} if saved else {"callbacks": [steps, epochs]}
    shape = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "max_epochs": EPOCHS}
    loader = StreamingDataLoader(
        dataset, BATCH, num_workers=workers, persistent_workers=workers > 0
    )
    path = saved and SCRATCH / f"{workers}-{saved}.ckpt"
    lightning.Trainer(**shape, **quiet, **saving).fit(module, loader, ckpt_path=path)
    return module.model, dataset


for workers in [0, 2]:
    unbroken, _ = train(workers)
    check_unbroken(unbroken)
    for saved, stop in [*((f"step={it}", it) for it in STOPS), ("epoch=0", BATCHES)]:
        check_resumed(*train(workers, saved), unbroken, stop)
passed()

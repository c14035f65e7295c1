"""What each trainer's script checks, on both of its ranks. Its arguments are two folders."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from mds_streaming import StreamingDataset

DATA, SCRATCH = map(Path, sys.argv[1:3])
#: 101 samples give each rank six batches of 8, and one of 3. One sample is padding.
SAMPLES, BATCH, BATCHES, EPOCHS = 101, 8, 7, 2
#: In mid-epoch, on an epoch's last batch, and in the next epoch.
STOPS = [3, BATCHES, BATCHES + 2]


class Logged(StreamingDataset):
    """Notes each sample that it reads, in whichever process."""

    def __init__(self, **options):
        super().__init__(**{"local": DATA, "batch_size": BATCH, "shuffle": True, **options})
        self.log = SCRATCH / f"read-{os.getpid()}"
        self.log.write_text("")

    def get_item(self, sample_id):
        with open(self.log, "a") as log:
            log.write(f"{sample_id}\n")
        return {"id": super().get_item(sample_id)["id"]}

    def read(self):
        return sorted(map(int, self.log.read_text().split()))


class Model(torch.nn.Module):
    """Its weights depend on the order of all samples, and on the generator of its dropout."""

    def __init__(self, dropout=0.2):
        super().__init__()
        torch.manual_seed(0)
        layers = [torch.nn.Embedding(SAMPLES, 8), torch.nn.Dropout(dropout), torch.nn.Linear(8, 1)]
        self.layers, self.batches = torch.nn.Sequential(*layers), []

    def forward(self, id):
        if self.training:
            self.batches.append(id.tolist())
        return {"loss": (self.layers(id)[:, 0] - id / SAMPLES).square().mean(), "logits": id}


def check_unbroken(model, batches=BATCHES, padding=1):
    ranks = [None, None]
    dist.all_gather_object(ranks, model.batches)
    assert [len(it) for it in ranks] == [EPOCHS * batches] * 2
    epochs = [
        [id for rank in ranks for batch in rank[at : at + batches] for id in batch]
        for at in range(0, EPOCHS * batches, batches)
    ]
    for ids in epochs:
        assert set(ids) == set(range(SAMPLES)) and len(ids) == SAMPLES + padding
    assert epochs[0] != epochs[1]


def check_resumed(model, dataset, unbroken, stop):
    assert model.batches == unbroken.batches[stop:], stop
    assert dataset.read() == sorted(id for batch in model.batches for id in batch), stop
    for ours, theirs in zip(model.parameters(), unbroken.parameters(), strict=True):
        assert torch.equal(ours, theirs), stop


def passed():
    dist.barrier()
    (SCRATCH / f"passed-{dist.get_rank()}").touch()

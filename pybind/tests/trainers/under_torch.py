"""A plain loop, with our loader and with torchdata's."""

from copy import deepcopy

import torch
import torch.distributed as dist
from common import (
    BATCH,
    BATCHES,
    EPOCHS,
    STOPS,
    Logged,
    Model,
    check_resumed,
    check_unbroken,
    passed,
)
from torchdata.stateful_dataloader import StatefulDataLoader

from mds_streaming import StreamingDataLoader


def train(kind, options, saved=None):
    """Also gives a checkpoint after each batch, and after the first epoch's loop."""
    dataset, model, checkpoints = Logged(), Model(), {}
    loader = kind(dataset, BATCH, generator=torch.Generator(), **options)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    parts = [model, optimizer, loader]

    def save(name, epoch):
        checkpoints[name] = (
            epoch,
            torch.get_rng_state(),
            deepcopy([it.state_dict() for it in parts]),
        )

    if saved:
        torch.set_rng_state(saved[1])
        for part, state in zip(parts, deepcopy(saved[2]), strict=True):
            part.load_state_dict(state)
    for epoch in range(saved[0] if saved else 0, EPOCHS):
        dataset.set_epoch(epoch)
        for batch in loader:
            optimizer.zero_grad()
            parallel(**batch)["loss"].backward()
            optimizer.step()
            save(len(model.batches), epoch)
        save(f"after {epoch}", epoch + 1)
    return model, dataset, checkpoints


dist.init_process_group("gloo")
for kind in [StreamingDataLoader, StatefulDataLoader]:
    for options in [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]:
        unbroken, _, checkpoints = train(kind, options)
        check_unbroken(unbroken)
        for name, stop in [*zip(STOPS, STOPS, strict=True), ("after 0", BATCHES)]:
            check_resumed(*train(kind, options, checkpoints[name])[:2], unbroken, stop)
passed()

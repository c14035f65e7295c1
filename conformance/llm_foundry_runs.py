"""Trains and restarts with llm-foundry's callbacks, for `test_llm_foundry.py`."""

import copy
import json
import os
import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from unittest import mock

import torch
from composer import Callback, DataSpec, Trainer
from composer.models import ComposerModel
from composer.utils.checkpoint import save_checkpoint

# Their `__init__.py` would import all of llm-foundry, which needs other versions than ours.
for package in ["llmfoundry", "llmfoundry.callbacks", "llmfoundry.data", "llmfoundry.utils"]:
    sys.modules[package] = module_from_spec(find_spec(package))

CURRICULUM = "llmfoundry.callbacks.curriculum_learning_callback"
# Nothing has imported `streaming` before this does.
import_module(CURRICULUM)

BATCH_SIZE = 4


def build_loader(tokenizer, device_batch_size, dataset, **options):
    dataset = import_module("streaming").StreamingDataset(batch_size=device_batch_size, **dataset)
    loader = torch.utils.data.DataLoader(dataset, device_batch_size, **options)
    return DataSpec(loader, get_num_tokens_in_batch=lambda batch: len(batch["id"]))


class Model(ComposerModel):
    tokenizer = "needed by the callback, but never used"

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def forward(self, batch):
        return self.weight

    def loss(self, outputs, batch):
        return outputs.sum()


class History(Callback):
    """The batches since the run's start, across restarts. It saves at every chance, if asked to."""

    def __init__(self, folder):
        self.folder, self.batches = folder, []

    def run_event(self, event, state, logger):
        if event.value == "batch_end":
            self.batches.append(state.batch["id"].tolist())
        unit, _, action = event.value.partition("_")
        if self.folder and action == "checkpoint" and state.timestamp < state.max_duration:
            save_checkpoint(state, f"{self.folder}/{len(self.batches)}-{unit}.pt")

    def state_dict(self):
        return {"batches": self.batches}

    def load_state_dict(self, state):
        self.batches = state["batches"]


def train(local, make_callback, duration, workers=0, load_path=None, save_folder=None):
    dataset = {"local": local, "shuffle": True, "shuffle_block_size": 40}
    loading = {"name": "ids", "num_workers": workers}
    config = {"train_loader": loading | {"dataset": dataset}, "device_train_batch_size": BATCH_SIZE}
    build = import_module("llmfoundry.data.dataloader").build_dataloader
    model, history = Model(), History(save_folder)
    trainer = Trainer(
        model=model,
        train_dataloader=build(copy.deepcopy(config["train_loader"]), model.tokenizer, BATCH_SIZE),
        optimizers=torch.optim.SGD(model.parameters(), 0.1),
        max_duration=duration,
        callbacks=[make_callback(config), history],
        load_path=load_path,
        progress_bar=False,
        device="cpu",
    )
    trainer.fit()
    trainer.close()
    return history.batches


def train_phases(unit="ep", lengths=(2, 2, 2), mixture=None, **options):
    def make_callback(config):
        first, second, third = (f"{length}{unit}" for length in lengths)
        schedule = [
            {"duration": second, "dataset": {"local": "b", "mixture": mixture}},
            {"duration": third, "dataset": {"local": "c"}},
        ]
        return import_module(CURRICULUM).CurriculumLearning(config, schedule, first)

    return train("a", make_callback, f"{sum(lengths)}{unit}", **options)


def restart_everywhere(unit, lengths, workers):
    unbroken = train_phases(unit, lengths, workers=workers, save_folder=unit)
    restarted = {
        path.stem: train_phases(unit, lengths, workers=workers, load_path=str(path))
        for path in Path(unit).iterdir()
    }
    return {"unbroken": unbroken, "restarted": restarted}


def main():
    import_module("llmfoundry.registry").dataloaders.register("ids", func=build_loader)
    runs = {
        "epochs": restart_everywhere("ep", [2, 2, 2], workers=0),
        "tokens": restart_everywhere("tok", [16, 20, 28], workers=1),
    }

    train_phases(load_path="ep/7-batch.pt", save_folder="again")
    runs["twice"] = train_phases(load_path="again/9-epoch.pt")

    mixture = import_module("streaming").Mixture({0: [1]})
    runs["mixture"] = train_phases(mixture=mixture, save_folder="mixed")
    runs["mixture restarted"] = train_phases(mixture=mixture, load_path="mixed/9-epoch.pt")

    for policy in ["warn", "raise"]:
        with mock.patch.dict(os.environ, MDS_ON_MISMATCH=policy):
            runs[policy] = train_phases(load_path="ep/8-batch.pt")

    # `train` imports the callback afresh, after it has opened the first data set.
    del sys.modules[CURRICULUM]
    runs["imported late"] = train_phases(load_path="ep/8-batch.pt")

    swap = import_module("llmfoundry.callbacks.dataset_swap_callback").DatasetSwap
    train("a", lambda config: swap(config, 0), "1ep", save_folder="swap")
    runs["swapped"] = train("c", lambda config: swap(config, 1), "2ep", load_path="swap/2-batch.pt")

    Path("runs.json").write_text(json.dumps(runs))


if __name__ == "__main__":
    main()

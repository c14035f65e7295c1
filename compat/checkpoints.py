"""Checkpoints that trainers write around our states, on two ranks.

usage: checkpoints.py save|resume TRAINER, in a release's folder

`save` notes the batches that follow each checkpoint, and `resume` compares with those.
"""

import json
import os
import shutil
import sys
import tempfile
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist

from mds_streaming import StreamingDataLoader
from runs import RUNS, plain

STOP, STEPS = 7, 14
#: A trainer sets `steps` itself.
OPTIONS = {"plain": {"columns": ["id"]}, "concat": {"pack": RUNS["concat"].options()["pack"]}}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.batches = []

    def forward(self, id=None, input_ids=None, position_ids=None, **_):
        if self.training:
            self.batches.append(plain(input_ids if id is None else id))
        return {"loss": self.weight.square().sum()}


def huggingface(name, folder, is_resumed):
    from transformers import TrainingArguments

    from mds_streaming.huggingface import StreamingTrainer

    out, model = Path("trained"), Model()
    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True}
    steps = {"max_steps": STEPS, "save_steps": STOP, "per_device_train_batch_size": 2}
    args = TrainingArguments(out, **steps, **quiet)
    dataset = RUNS[name].open(dist.get_rank())
    trainer = StreamingTrainer(model, args, train_dataset=dataset, **OPTIONS[name])
    trainer.train(str(folder) if is_resumed else None)
    dist.barrier()
    if dist.get_rank() == 0:
        if not is_resumed:
            # A resume needs neither the arguments nor the generators.
            unneeded = shutil.ignore_patterns("training_args.bin", "rng_state*")
            shutil.copytree(out / f"checkpoint-{STOP}", folder, ignore=unneeded)
        shutil.rmtree(out)
    return model.batches


def lightning(name, folder, is_resumed):
    from lightning import LightningModule, Trainer

    path, model = folder / "last.ckpt", Model()

    class Module(LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return self.model(**batch)

        def on_train_batch_end(self, *_):
            if self.global_step == STOP:
                self.trainer.save_checkpoint(path)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    options = OPTIONS[name] | ({"steps": STEPS} if name == "concat" else {})
    loader = StreamingDataLoader(RUNS[name].open(dist.get_rank()), **options)
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_checkpointing"], False)
    shape = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "max_steps": STEPS}
    trainer = Trainer(**shape, **quiet, default_root_dir=tempfile.gettempdir())
    trainer.fit(Module(), loader, ckpt_path=path if is_resumed else None)
    return model.batches


def all_ranks(name, folder, is_resumed):
    """As the recipe for pre-training saves a run."""
    run, path = RUNS[name], folder / "state.json"
    state = json.loads(path.read_text()) if is_resumed else None
    taken = []
    for batch, source in islice(run.read(run.open(dist.get_rank()), state), STEPS):
        taken.append(batch)
        if len(taken) == STOP and not is_resumed:
            state = source.state_dict(all_ranks=True)
            folder.mkdir(parents=True, exist_ok=True)
            if dist.get_rank() == 0:
                path.write_text(json.dumps(state))
    return taken[: STEPS - STOP] if is_resumed else taken


def distributed_checkpoint(name, folder, is_resumed):
    """`NAME alone` is of a run on one rank, which both ranks repeat."""
    import torch.distributed.checkpoint as dcp

    run = RUNS[name.removesuffix(" alone")]
    dataset = run.open(0, 1) if name.endswith("alone") else run.open(dist.get_rank())
    if is_resumed:
        # A release that is being recorded may lack it.
        from mds_streaming import load_dcp_state

        dataset.load_state_dict(load_dcp_state(folder))
        return [plain(it) for it in islice(dataset.batches(**run.options()), STEPS - STOP)]
    run.steer(dataset)
    batches = dataset.batches(**run.options())
    before = [plain(batch) for batch in islice(batches, STOP)]
    dcp.save({"data": batches}, checkpoint_id=folder)
    return before + [plain(batch) for batch in islice(batches, STEPS - STOP)]


ALONE = ["steered mixture alone", "concat alone", "packed mixture alone"]
#: DCP kept only one rank's lanes in these, so the other rank has to make its own again.
LACKING_LANES = ["concat", "packed mixture"]
TRAINERS = {
    "huggingface": (huggingface, OPTIONS),
    "lightning": (lightning, OPTIONS),
    "all_ranks": (all_ranks, ["concat", "packed mixture", "filtering workers"]),
    "dcp": (distributed_checkpoint, ["plain", "mixture", *ALONE, *LACKING_LANES]),
}


def main(action, trainer):
    dist.init_process_group("gloo")
    train, names = TRAINERS[trainer]
    for name in names:
        folder = Path("checkpoints", trainer, name.replace(" ", "-"))
        noted = Path(f"{folder}.rank-{os.environ['RANK']}.json")
        if action == "save":
            batches = train(name, folder, False)
            assert len(batches) == STEPS
            dist.barrier()
            noted.write_text(json.dumps(batches[STOP:]))
        else:
            assert train(name, folder, True) == json.loads(noted.read_text()), name
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])

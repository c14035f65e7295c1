"""SFT, DPO and reward training, with samples that TRL drops."""

import json

import pytest
import torch
from trl_common import (
    KINDS,
    SCRATCH,
    both,
    build,
    check_same,
    have_same_weights,
    losses,
    tokenizer,
    trl,
)

from mds_streaming import Pack, Pad, StreamingDataset
from mds_streaming.huggingface import StreamingTrainerMixin
from mds_streaming.transforms import Tokenize

opened = {}
for name, (method, make) in KINDS.items():
    listed, ours = opened[name] = both(name, [make(number) for number in range(14)])
    expected = losses(build(method, listed, listed))
    trainer = build(method, ours(), ours(), name, {"save_steps": 4})
    assert losses(trainer) == expected, name
    assert trainer.evaluate(ours())["eval_loss"] == expected[-1]
    resumed = build(method, ours(), ours())
    assert losses(resumed, f"{name}/checkpoint-4") == expected, name
    assert have_same_weights(resumed, trainer)

# Transforms come before TRL's own preparation.
listed, ours = opened["pairs"]
swapped = listed.map(lambda row: {"chosen": row["rejected"], "rejected": row["chosen"]})
swap = {"transforms": {("chosen", "rejected"): lambda chosen, rejected: (rejected, chosen)}}
once = {"per_device_train_batch_size": 14, "max_steps": 1}
check_same(
    losses(build("DPO", ours(), ours(), config=once, **swap)),
    losses(build("DPO", swapped, swapped, config=once)),
)

# Packed, an epoch in one step has the losses of TRL's one padded batch.
listed, ours = opened["completion"]
packed = {"transforms": {("prompt", "completion"): Tokenize(tokenizer(), eos_text="<end>")}}
whole = {"per_device_train_batch_size": 14, "per_device_eval_batch_size": 14, "max_length": 32}
rows = whole | {"per_device_train_batch_size": 8, "per_device_eval_batch_size": 3}
check_same(
    losses(build("SFT", ours(), ours(), config=rows, **packed, pack=Pack(64, lanes=1))),
    losses(build("SFT", listed, listed, config=whole)),
)


class ById(StreamingDataset):
    """Its ids must stay as they are, so samples are dropped batch by batch."""

    def __getitem__(self, at):
        return super().__getitem__(at)


# A batch that loses all its samples teaches nothing. Plain SGD then leaves the weights alone.
single = {"per_device_train_batch_size": 1, "optim": "sgd", "lr_scheduler_type": "constant"}
for name in ["completion", "pairs", "ranked"]:
    (listed, ours), (method, _) = opened[name], KINDS[name]
    theirs = build(method, listed, listed, config=single)
    trainer = build(method, ours(ById), ours(ById), config=single)
    of_steps = losses(trainer)
    assert of_steps.count(0) == 8 and [own for own in of_steps if own] == losses(theirs)
    assert have_same_weights(trainer, theirs)

# A run that began so goes on so, as do those of releases, which noted no decision.
_, ours = opened["completion"]
unbroken = build("SFT", ours(ById), ours(), "by-batch", {"save_steps": 4})
expected = losses(unbroken)
file = SCRATCH / "by-batch/checkpoint-4/trainer_state.json"
state = json.loads(file.read_text())
del state["stateful_callbacks"]["mds_streaming_run"]
file.write_text(json.dumps(state))
assert losses(build("SFT", ours(), ours()), "by-batch/checkpoint-4") == expected

with pytest.raises(ValueError, match="TRL's `packing` can't be resumed"):
    build("SFT", ours(), config={"packing": True})
with pytest.raises(ValueError, match="leave out `assistant_only_loss`"):
    build("SFT", ours(), config={"assistant_only_loss": True}, **packed, pack=Pack(64))
with pytest.raises(ValueError, match="is left after the filters"):
    build("SFT", ours(), config={"max_length": 1}).train()
with pytest.raises(ValueError, match="its own collator"):
    build("DPO", opened["pairs"][1](), pad={"prompt": Pad()})
for own in [trl.KTOTrainer, trl.DistillationTrainer]:
    with pytest.raises(TypeError, match=f"never call `{own.__name__}"):
        type("Mine", (StreamingTrainerMixin, own), {})(torch.nn.Identity(), train_dataset=ours())

"""Tiny runs of TRL's trainers. The scripts' argument is a folder."""

import os
import sys
from pathlib import Path

sys.path.append(f"{os.environ['MDS_TEST_PACKAGES']}/trl")

import datasets
import pytest
import torch
import trl
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    LlamaConfig,
    LlamaForCausalLM,
    LlamaForSequenceClassification,
    PreTrainedTokenizerFast,
)

from mds_streaming import MDSWriter, StreamingDataset
from mds_streaming.huggingface import StreamingTrainerMixin

SCRATCH = Path(sys.argv[1])
RANK = os.environ.get("RANK", "0")
WORDS = ["<end>", *(f"w{number}" for number in range(63))]
datasets.disable_progress_bars()


def tokenizer():
    words = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "<end>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    made = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>", pad_token="<end>")
    made.chat_template = "{% for turn in messages %}{{ turn.content }}<end>{% endfor %}"
    return made


def text(number, length):
    return "".join(f"w{(number + at * at) % 63} " for at in range(length))


def prompt(number):
    """Every fourth is longer than `max_length`, and so TRL drops its sample."""
    return text(number, 14 if number % 4 == 0 else 2)


def turn(role, content):
    return [{"role": role, "content": content}]


#: For each kind of data, its trainer and its samples.
KINDS = {
    "text": ("SFT", lambda n: {"text": text(n, 2 + n % 13)}),
    "completion": ("SFT", lambda n: {"prompt": prompt(n), "completion": text(n, 1 + n % 5)}),
    "chat": ("SFT", lambda n: {"messages": turn("user", prompt(n)) + turn("assistant", "w1 ")}),
    "pairs": ("DPO", lambda n: {"prompt": prompt(n), "chosen": text(n, 3), "rejected": "w2 "}),
    "ranked": (
        "Reward",
        lambda n: {
            "chosen": turn("user", prompt(n)) + turn("assistant", text(n, 3)),
            "rejected": turn("user", prompt(n)) + turn("assistant", "w2 "),
        },
    ),
}


def both(name, samples):
    """The samples as TRL takes them, and a function that opens them as ours."""
    folder = SCRATCH / f"{name}-{RANK}"
    columns = {key: "str" if type(own) is str else "json" for key, own in samples[0].items()}
    with MDSWriter(out=folder, columns=columns) as writer:
        for sample in samples:
            writer.write(sample)
    listed = datasets.Dataset.from_list(samples)
    return listed, lambda kind=StreamingDataset, **options: kind(local=folder, **options)


def build(method, train, evaluation=None, out="run", config=None, **options):
    """With our mixin, unless `train` is TRL's kind of data set."""
    kind = getattr(trl, f"{method}Trainer")
    if not isinstance(train, datasets.Dataset):
        kind = type("Streaming", (StreamingTrainerMixin, kind), {})
    settings = {"per_device_train_batch_size": 2, "per_device_eval_batch_size": 2}
    settings |= {"num_train_epochs": 2, "learning_rate": 0.01, "logging_steps": 1, "save_steps": 99}
    settings |= {"report_to": [], "use_cpu": True, "bf16": False, "disable_tqdm": True}
    settings |= {"gradient_checkpointing": False, "train_sampling_strategy": "sequential"}
    if method in ("GRPO", "RLOO"):
        settings |= {"max_completion_length": 3, "shuffle_dataset": False, "beta": 0.0}
    else:
        settings |= {"max_length": 12}
    args = getattr(trl, f"{method}Config")(SCRATCH / out, **settings | (config or {}))
    if method == "DPO":
        options["ref_model"] = model(method)
    data = {"train_dataset": train, "eval_dataset": evaluation}
    return kind(model=model(method), args=args, processing_class=tokenizer(), **data, **options)


def model(method):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = LlamaConfig(vocab_size=64, num_hidden_layers=1, num_labels=1, pad_token_id=0, **sizes)
    return (LlamaForSequenceClassification if method == "Reward" else LlamaForCausalLM)(config)


def losses(trainer, checkpoint=None):
    """Those of each step, and then that of the evaluation."""
    trainer.train(checkpoint and str(SCRATCH / checkpoint))
    of_steps = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return [*of_steps, trainer.evaluate()["eval_loss"]]


def check_same(ours, theirs):
    assert ours == pytest.approx(theirs, rel=1e-5, abs=1e-7)


def have_same_weights(one, other):
    return all(map(torch.equal, one.model.parameters(), other.model.parameters()))

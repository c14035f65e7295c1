"""TRL's `SFTTrainer` trains on a StreamingDataset as on a data set of `datasets`."""

import sys
from pathlib import Path

import datasets
import torch
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from trl import SFTConfig, SFTTrainer

from mds_streaming import MDSWriter, Pack, StreamingDataset
from mds_streaming.huggingface import StreamingTrainerMixin
from mds_streaming.transforms import Tokenize

SCRATCH = Path(sys.argv[1])
TOKENIZER = PreTrainedTokenizerFast(tokenizer_file=sys.argv[2], eos_token="<|endoftext|>")
TOKENIZER.chat_template = "{% for turn in messages %}{{ turn.content }}<|endoftext|>{% endfor %}"


class Streaming(StreamingTrainerMixin, SFTTrainer):
    pass


class InOrder(SFTTrainer):
    def _get_train_sampler(self, dataset=None):
        return torch.utils.data.SequentialSampler(self.train_dataset)


def build(kind, name, train, evaluation=None, config=None, **options):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
    }
    model = LlamaForCausalLM(LlamaConfig(vocab_size=50257, **sizes))
    steps = {"max_steps": 4, "save_steps": 2, "per_device_train_batch_size": 2, "max_length": 12}
    plain = {"report_to": [], "use_cpu": True, "bf16": False, "gradient_checkpointing": False}
    args = SFTConfig(SCRATCH / name, **steps, **plain, **config or {})
    return kind(model, args, None, train, evaluation, processing_class=TOKENIZER, **options)


def trained(trainer, **options):
    trainer.train(**options)
    return trainer.model.lm_head.weight


def turns(number):
    return [
        {"role": "user", "content": f"Say {number}"},
        {"role": "assistant", "content": "no " * number},
    ]


KINDS = {
    "text": ({"text": "str"}, lambda number: {"text": "word " * number + "end"}),
    "completion": (
        {"prompt": "str", "completion": "str"},
        lambda number: {"prompt": f"Say {number}", "completion": " no" * number},
    ),
    "chat": ({"messages": "json"}, lambda number: {"messages": turns(number)}),
}

for name, (columns, make) in KINDS.items():
    samples = [make(number) for number in range(1, 13)]
    folder = SCRATCH / f"{name}-data"
    with MDSWriter(out=folder, columns=columns) as writer:
        for sample in samples:
            writer.write(sample)
    listed = datasets.Dataset.from_list(samples)
    theirs = build(InOrder, "theirs", listed, listed)
    workers = {"dataloader_num_workers": 2}
    ours = build(
        Streaming, name, StreamingDataset(local=folder), StreamingDataset(local=folder), workers
    )
    assert torch.equal(trained(ours), trained(theirs)), name
    loss = theirs.evaluate()["eval_loss"]
    assert (
        ours.evaluate()["eval_loss"]
        == ours.evaluate(StreamingDataset(local=folder))["eval_loss"]
        == loss
    )
    resumed = build(Streaming, "resumed", StreamingDataset(local=folder))
    checkpoint = str(SCRATCH / name / "checkpoint-2")
    assert torch.equal(
        trained(resumed, resume_from_checkpoint=checkpoint), ours.model.lm_head.weight
    )

texts = SCRATCH / "text-data"
in_rust = {"transforms": {"text": Tokenize(TOKENIZER)}, "pack": Pack(16)}
assert (
    build(Streaming, "packed", StreamingDataset(local=texts), **in_rust).train().training_loss > 0
)
try:
    build(Streaming, "refused", StreamingDataset(local=texts), config={"packing": True})
except ValueError as error:
    print(error)

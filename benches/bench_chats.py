"""100,000 conversations, from JSON Lines through a first packed epoch, beside TRL."""

import os
import sys
import tempfile
import time
from pathlib import Path

from harness import table

LENGTH = 4096
ROWS = 8
TRL = Path(os.environ["MDS_TEST_PACKAGES"], "trl")


def tokenizer_of(path):
    """gpt2's, with the template that TRL trains Qwen2.5 by."""
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_file=path)
    special = {"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}
    tokenizer.add_special_tokens(special | {"additional_special_tokens": ["<|im_start|>"]})
    tokenizer.chat_template = (TRL / "trl/chat_templates/qwen2_5_training.jinja").read_text()
    return tokenizer


def timed(work):
    """What it gives, and the seconds and the CPU-seconds that it takes."""
    began, cpu_before = time.perf_counter(), time.process_time()
    return work(), time.perf_counter() - began, time.process_time() - cpu_before


def trained_in(batches):
    return sum(int((batch["labels"] != -100).sum()) for batch in batches)


def ours(_, folder, path):
    """The opening, the count, the epoch, and a second run's count."""
    from mds_streaming import Pack, StreamingDataset
    from mds_streaming.transforms import Chat

    tokenizer, cache = tokenizer_of(path), tempfile.mkdtemp()
    source = {"remote": folder, "local": cache, "format": "json"}

    def opened():
        dataset = StreamingDataset(**source, batch_size=ROWS, shuffle=True)
        for shard in range(dataset.num_shards):
            dataset.prepare_shard(shard)
        return dataset, {"messages": Chat(tokenizer)}

    def counted(dataset, transforms):
        return dataset.batches(transforms=transforms, pack=Pack(LENGTH, layout="transformers"))

    run, *opening = timed(opened)
    batches, *counting = timed(lambda: counted(*run))
    trained, *epoch = timed(lambda: trained_in(batches))
    stats = run[0].stats()
    fill = stats["tokens"] / (stats["tokens"] + stats["padding_tokens"])
    second_run = opened()
    _, *again = timed(lambda: counted(*second_run))
    return trained, fill, [opening, counting, epoch, again]


def of_trl(_, folder, path):
    """Its preparation with one process, which costs the least CPU, and an epoch of its loader."""
    sys.path.append(str(TRL))
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    import datasets
    from transformers import LlamaConfig, LlamaForCausalLM
    from trl import SFTConfig, SFTTrainer

    datasets.disable_progress_bars()
    tokenizer, cache = tokenizer_of(path), tempfile.mkdtemp()
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=1, **sizes))
    packing = {"packing": True, "assistant_only_loss": True, "max_length": LENGTH}
    quiet = {"use_cpu": True, "bf16": False, "report_to": []}
    arguments = SFTConfig(cache, per_device_train_batch_size=ROWS, **packing, **quiet)

    def epoch():
        data = datasets.Dataset.from_json(f"{folder}/train.jsonl", cache_dir=cache)
        trainer = SFTTrainer(model, arguments, train_dataset=data, processing_class=tokenizer)
        return trained_in(trainer.get_train_dataloader())

    return timed(epoch)


def run(setup):
    import workloads
    from servers import keep_to_loopback
    from support import hub_tokenizer

    keep_to_loopback(os.environ, setup.data / "nothing")
    given = workloads.conversations(setup.data), hub_tokenizer("openai-community/gpt2")
    trained, fill, (opening, counting, epoch, again) = setup.measure("ours", ours, *given)
    their_trained, *theirs = setup.measure("ours", of_trl, *given)
    whole = [sum(own) for own in zip(opening, counting, epoch, strict=True)]
    parts = {"TRL": theirs, "ours": whole, "of that, reading the JSON": opening}
    parts |= {"the count": counting, "the epoch": epoch, "a second run's count": again}
    rows = [[name, *(f"{own:.2f}" for own in times)] for name, times in parts.items()]
    table(__doc__, ["", "seconds", "CPU-seconds"], rows)
    rows = [
        ["TRL's CPU over ours", f"{theirs[1] / whole[1]:.1f}x"],
        ["the count's rate, of the epoch's", f"{epoch[0] / counting[0]:.0%}"],
        ["our rows are full", f"{fill:.2%}"],
        ["trained tokens, ours and TRL's", f"{trained:,} and {their_trained:,}"],
    ]
    table("From those.", ["", ""], rows)

"""Tokenising, packing and padding at load time."""

import os
import tempfile
import time
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from statistics import median

from harness import in_turns, memory_mb, table

TURNS = 5


def rates(_, loader, tokens_in_a_turn, *arguments):
    """Tokens for each CPU-second of all threads, turn by turn. The first turn warms up."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    import token_loaders

    counts = getattr(token_loaders, loader)(*arguments)
    while True:
        began = time.process_time()
        tokens = 0
        while tokens < tokens_in_a_turn:
            tokens += next(counts)
        yield tokens / (time.process_time() - began)


def race(setup, title, tokens_in_a_turn, loaders):
    """The first of the loaders is ours."""
    with ExitStack() as running:
        entrants = {
            name: running.enter_context(
                setup.entrant("ours", rates, loader, tokens_in_a_turn, *arguments)
            )
            for name, (loader, *arguments) in loaders.items()
        }
        medians = {name: median(turns[1:]) for name, turns in in_turns(entrants, 1 + TURNS).items()}
    ours = next(iter(medians.values()))
    rows = [[name, f"{rate / 1e6:.2f}", f"{ours / rate:.1f}x"] for name, rate in medians.items()]
    table(title, ["", "million tokens a CPU-second", "ours is faster by"], rows)


def filling(_, folder, tokenizer):
    from mds_streaming import Pack, StreamingDataset
    from mds_streaming.transforms import Tokenize

    dataset = StreamingDataset(local=folder, batch_size=8, shuffle=True)
    transforms = {"text": Tokenize(tokenizer, eos_text="<|endoftext|>")}
    pack = Pack(8192, method="best_fit")
    for _ in dataset.batches(transforms=transforms, pack=pack, steps=500, count=False):
        pass
    stats = dataset.stats()
    return stats["tokens"] / (stats["tokens"] + stats["padding_tokens"])


def padding(_, folder, tokenizer, bucket):
    """The share of padding in an epoch's batches, with the bucket and without."""
    from mds_streaming import Pad, StreamingDataset
    from mds_streaming.transforms import Tokenize

    dataset = StreamingDataset(local=folder, batch_size=32, shuffle=True)
    transforms = {"text": Tokenize(tokenizer, max_length=512)}
    for _ in dataset.batches(transforms=transforms, pad={"input_ids": Pad()}, bucket=bucket):
        pass
    stats = dataset.stats()
    paddings = [stats["padding_tokens"], stats["padding_tokens_without_bucket"]]
    return [tokens / (tokens + stats["tokens"]) for tokens in paddings]


def imbalance(_, folder, tokenizer, bucket):
    """Over the steps of 64 ranks with a row each, the costliest row's attention beside the mean."""
    import numpy as np

    from mds_streaming import Pack, StreamingDataset
    from mds_streaming.transforms import Tokenize

    dataset = StreamingDataset(local=folder, batch_size=64, shuffle=True)
    options = {"transforms": {"text": Tokenize(tokenizer)}, "pack": Pack(32_768), "count": False}
    costs = []
    for batch in dataset.batches(bucket=bucket, steps=64, **options):
        # Each token attends to those before it in its piece.
        costs.append((batch["position_ids"] + 1).sum(1))
    return float(np.max(costs, 1).sum() / np.mean(costs, 1).sum())


def attention(setup, folders, tokenizer):
    def row(folder):
        ratios = (setup.measure("ours", imbalance, folder, tokenizer, it) for it in [None, 8, 32])
        return [folder.name, *(f"{ratio:.2f}x" for ratio in ratios)]

    header = ["documents", "no bucket", "`bucket=8`", "`bucket=32`"]
    table("Attention's operations on the busiest rank, of the mean.", header, [*map(row, folders)])


def memory(_, folder, tokenizer, steps):
    from token_loaders import our_packing

    counts = our_packing(folder, tokenizer, "best_fit")
    megabytes = []
    for more_steps in [steps, 9 * steps]:
        sum(islice(counts, more_steps))
        megabytes.append(memory_mb("RssAnon"))
    return megabytes


def one_row_rates(_, folder, tokenizer, threads):
    """Tokens a second in batches of one long row, turn by turn."""
    from mds_streaming import Pack, StreamingDataset
    from mds_streaming.transforms import Tokenize

    dataset = StreamingDataset(local=folder, batch_size=1, shuffle=True)
    transforms = {"text": Tokenize(tokenizer, max_length=8192)}
    batches = dataset.batches(
        transforms=transforms, pack=Pack(32768), steps=10**9, threads=threads, count=False
    )
    while True:
        # What was made ahead between turns doesn't count.
        list(islice(batches, 20))
        began = time.perf_counter()
        tokens = sum(batch["input_ids"].size for batch in islice(batches, 200))
        yield tokens / (time.perf_counter() - began)


def one_row(setup, folder, tokenizer):
    with ExitStack() as running:
        entrants = {
            count: running.enter_context(
                setup.entrant("ours", one_row_rates, folder, tokenizer, count)
            )
            for count in [1, 2]
        }
        one, two = (median(turns[1:]) for turns in in_turns(entrants, 1 + 3 * TURNS).values())
    table(
        "Million tokens a second, with one row of 32,768 in each batch.",
        ["one thread", "two", "ratio"],
        [[f"{one / 1e6:.2f}", f"{two / 1e6:.2f}", f"{two / one:.2f}x"]],
    )


def functions(setup, folders, tokenizer):
    """What a Python function before `Tokenize` costs, if it does nothing."""

    def row(folder):
        with ExitStack() as running:
            entrants = {
                name: running.enter_context(
                    setup.entrant("ours", rates, name, 2_000_000, folder, tokenizer)
                )
                for name in ["our_packing", "our_packing_after_a_function"]
            }
            plain, called = (median(own[1:]) for own in in_turns(entrants, 1 + 3 * TURNS).values())
        return [folder.name, f"{plain / 1e6:.2f}", f"{called / plain:.0%}"]

    header = ["documents", "million tokens a CPU-second", "with the function"]
    table("A function that does nothing, before `Tokenize`.", header, [*map(row, folders)])


def growth_for_a_long_text(_, folder, tokenizer):
    """Megabytes by which the peak grows. The shard's own mapped pages count too."""
    from mds_streaming import StreamingDataset
    from mds_streaming.transforms import Tokenize

    transforms = {"text": Tokenize(tokenizer, max_length=512)}
    dataset = StreamingDataset(local=folder, batch_size=1)
    Path("/proc/self/clear_refs").write_text("5")
    before = memory_mb("VmHWM")
    (batch,) = dataset.batches(transforms=transforms)
    assert batch["input_ids"].shape == (1, 512)
    return memory_mb("VmHWM") - before


def long_text(setup, files, tokenizer):
    from mds_streaming import MDSWriter, StreamingDataset
    from workloads import read_through

    text = "".join(sample["text"] for sample in StreamingDataset(local=files, batch_size=1))
    with tempfile.TemporaryDirectory() as folder:
        with MDSWriter(out=folder, columns={"text": "str"}, size_limit=None) as writer:
            writer.write({"text": (text * (10**8 // len(text) + 1))[: 10**8]})
        # From the disk, reading ahead would map the same pages again, and they would count twice.
        growth = setup.measure("ours", growth_for_a_long_text, read_through(folder), tokenizer)
    table("`max_length=512` on a document of 100 MB.", ["MB more at the peak"], [[f"{growth:.0f}"]])


def run(setup):
    import workloads
    from support import hub_tokenizer

    gpt2 = hub_tokenizer("openai-community/gpt2")
    bert = hub_tokenizer("google-bert/bert-base-uncased")
    files, ids, text, paragraphs = (
        workloads.dataset(setup.data, name) for name in ["files", "file-ids", "text", "paragraphs"]
    )
    from_ids = {
        "ours": ("our_packing", ids, None),
        "ours, `best_fit`": ("our_packing", ids, None, "best_fit"),
        "grain": ("grain_packing", ids),
    }
    race(setup, "Ready ids to packed rows.", 50_000_000, from_ids)
    for max_length in [128, 512]:
        padded = {
            "ours": ("our_padding", text, bert, max_length),
            "in `__getitem__`": ("padding_in_getitem", text, bert, max_length),
        }
        race(setup, f"Text to padded BERT batches of up to {max_length}.", 1_000_000, padded)
    one_row(setup, files, bert)
    functions(setup, [files, text, paragraphs], gpt2)
    long_text(setup, files, gpt2)

    rows = [
        [folder.name, f"{setup.measure('ours', filling, folder, gpt2):.2%}"]
        for folder in [files, paragraphs]
    ]
    table("How full `best_fit` makes rows of 8,192.", ["documents", "full"], rows)
    rows = [
        [
            str(bucket),
            *(f"{share:.0%}" for share in setup.measure("ours", padding, paragraphs, bert, bucket)),
        ]
        for bucket in [16, 128]
    ]
    table("Padding in batches of 32 paragraphs.", ["`bucket`", "padding", "without it"], rows)
    attention(setup, [files, workloads.dataset(setup.data, "packages")], gpt2)
    megabytes = setup.measure("ours", memory, files, gpt2, 2000)
    table(
        "Private memory while tokenising and packing.",
        ["MB after 2,000 steps", "after 20,000"],
        [[f"{size:.0f}" for size in megabytes]],
    )

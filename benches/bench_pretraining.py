"""Packing ten streams with options of their own, beside packing one."""

import time
from contextlib import ExitStack
from itertools import islice
from statistics import median

from harness import in_turns, memory_mb, table

TURNS = 15
WEIGHTS = [40, 15, 10, 8, 7, 5, 5, 5, 3, 2]


def opened(folder, tokenizer, streams, count, length):
    """Ten streams have the same documents as one, a tenth each."""
    from mds_streaming import Mixture, Pack, Stream, StreamingDataset
    from mds_streaming.transforms import Tokenize

    samples = StreamingDataset(local=folder).num_samples
    transforms = {"text": Tokenize(tokenizer)} if tokenizer else None
    parts = [range(first, samples, streams) for first in range(streams)]
    dataset = StreamingDataset(
        streams=[Stream(local=folder, subset=part, transforms=transforms) for part in parts],
        mixture=Mixture({0: WEIGHTS}) if streams > 1 else None,
        batch_size=8,
        shuffle=True,
    )
    return dataset.batches(pack=Pack(length), steps=10**9, count=count)


def rates(_, folder, tokenizer, streams, count, steps):
    """Tokens for each CPU-second of all threads, turn by turn. The first turn has any count."""
    batches = opened(folder, tokenizer, streams, count, 2048)
    while True:
        began = time.process_time()
        tokens = sum(batch["input_ids"].size for batch in islice(batches, steps))
        yield tokens / (time.process_time() - began)


def memory(_, folder, count):
    batches = opened(folder, None, len(WEIGHTS), count, 256)
    megabytes = []
    for steps in [10_000, 90_000, 900_000]:
        sum(1 for _ in islice(batches, steps))
        megabytes.append(memory_mb("RssAnon"))
    return [*megabytes, len(str(batches.state_dict())) / 1000]


def run(setup):
    import workloads
    from support import hub_tokenizer

    text, ids = (workloads.dataset(setup.data, name) for name in ["passages", "file-ids"])
    kinds = {"one stream": (1, False), "ten": (10, False), "ten, counted": (10, True)}
    rows = []
    for work, *data, steps in [
        ("text", text, hub_tokenizer("openai-community/gpt2"), 200),
        ("ready ids", ids, None, 2000),
    ]:
        with ExitStack() as running:
            entrants = {
                name: running.enter_context(setup.entrant("ours", rates, *data, *kind, steps))
                for name, kind in kinds.items()
            }
            one, *others = (median(own[1:]) for own in in_turns(entrants, 1 + TURNS).values())
        rows.append([work, f"{one / 1e6:.1f}", *(f"{rate / one:.0%}" for rate in others)])
    table("Million tokens a CPU-second from one stream, and shares of that.", ["", *kinds], rows)
    rows = [
        [name, *(f"{size:.0f}" for size in setup.measure("ours", memory, ids, count))]
        for name, (_, count) in list(kinds.items())[1:]
    ]
    header = ["", "MB after 10,000 steps", "100,000", "1,000,000", "the state's KB"]
    table("Private memory while packing ten streams.", header, rows)

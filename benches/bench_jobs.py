"""Whole jobs, from files in the page cache to the batches that a trainer gets, on two cores."""

import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

import job_turns
import stores
import workloads
from entrants import CORES, Vocabulary
from harness import in_turns, table

#: Each loader's module in `entrants`, and the format that it reads.
US_AND_UPSTREAM = {
    "upstream": ("as_written", "mds"),
    "unchanged, on us": ("as_written", "mds"),
    "our pipeline": ("ours", "mds"),
}
PEERS = {
    "litdata": ("with_litdata", "litdata"),
    "Zephon": ("with_zephon", "litdata"),
    "grain": ("with_grain", "flat"),
    "Megatron-Energon": ("with_energon", "energon"),
    "SPDL": ("with_spdl", "flat"),
    "datasets": ("with_datasets", "arrow"),
    "DALI, on the CPU": ("with_dali", "energon"),
}

TURNS = 4
SECONDS = 0.5

#: A tokenizer is faster on words that it has seen, so a process gets only this share of a corpus.
#: The rest is for what it reads ahead.
SHARE_OF_CORPUS = 0.85

#: What one GPU is taken to consume in a second.
APPETITES = {"tokens": 500_000, "images": 3000}


class Race(NamedTuple):
    title: str
    #: The function in each module of `entrants`.
    job: str
    folder: os.PathLike
    vocabulary: Vocabulary | None = None
    #: If so, each turn is a fresh process's.
    is_corpus_small: bool = False


def programs(setup, race):
    """For each entrant: its library, its function, its data, and any further arguments."""
    found = {}
    for name, (module, kind) in (US_AND_UPSTREAM | PEERS).items():
        if not (module == "with_dali" and race.vocabulary):
            library = "upstream" if name == "upstream" else "ours"
            found[name] = library, f"{module}.{race.job}", stores.stored(setup, kind, race.folder)
    if race.is_corpus_small:
        # It is slow to start, and the races on source code show it.
        del found["unchanged, on us"]
    if race.job == "packed_text":
        program = setup.bin / "bare-tokenizer"
        found["our tokenizer alone"] = "ours", "bare.ours", race.folder, program
        flat = stores.stored(setup, "flat", race.folder)
        found["gigatoken alone"] = "ours", "bare.gigatoken", flat
        found["fastokens alone"] = "ours", "bare.fastokens", flat
        found["tokenizers 1.0 alone"] = "ours", "bare.tokenizers", flat
    return found


def rules(setup, race, scratch):
    """What each entrant is told. A turn ends after `seconds`, or at its entry of `most_units`."""
    told = {"vocabulary": race.vocabulary, "most_units": [sys.maxsize] * (1 + TURNS)}
    if race.job == "images":
        return told | {"seconds": 2 * SECONDS}
    told |= {"seconds": SECONDS, "our_documents": f"{scratch}/digests.npy"}
    arguments = race.job, race.folder, race.vocabulary, told["our_documents"]
    tokens = SHARE_OF_CORPUS * setup.measure("ours", job_turns.save_our_documents, *arguments)
    if race.is_corpus_small:
        told["most_units"] = [0.2 * tokens, 0.8 * tokens]
    elif race.vocabulary:
        told["most_units"] = [tokens / (1 + TURNS)] * (1 + TURNS)
    return told


def heat(setup, entered, told):
    """The turns of one process for each entrant. They start, warm up and end side by side."""
    with ExitStack() as running, ThreadPoolExecutor(CORES) as pool:
        entrants, stacks = {}, []
        for name, (library, program, folder, *more) in entered.items():
            stacks.append(running.enter_context(ExitStack()))
            entrant = setup.entrant(library, job_turns.turns, program, folder, told, *more)
            entrants[name] = stacks[-1].enter_context(entrant)
        list(pool.map(lambda warm_up: warm_up(), entrants.values()))
        turns = in_turns(entrants, len(told["most_units"]) - 1)
        list(pool.map(ExitStack.close, stacks))
    return turns


def measure(setup, race):
    """Each entrant's units for a second and for a CPU-second.

    These are of all its turns together, since some loaders deliver in bursts.
    """
    entered = programs(setup, race)
    with tempfile.TemporaryDirectory() as scratch:
        told = rules(setup, race, scratch)
        for folder in {folder for _, _, folder, *_ in entered.values()}:
            workloads.read_through(folder)
        heats = [heat(setup, entered, told) for _ in range(3 if race.is_corpus_small else 1)]
    rates = {}
    for name in entered:
        turns = [turn for turns in heats for turn in turns[name]]
        units, seconds, cpu_seconds = map(sum, zip(*turns, strict=True))
        rates[name] = units / seconds, units / cpu_seconds
    return rates


def report(race, rates):
    unit = "images" if race.job == "images" else "tokens"
    ours, rows = rates["our pipeline"], []
    for name, (rate, per_cpu) in rates.items():
        by_second = [f"{rate:,.0f}", f"{ours[0] / rate:.2f}x"]
        by_cpu = [f"{per_cpu:,.0f}", f"{ours[1] / per_cpu:.2f}x"]
        rows.append([name, *by_second, *by_cpu, f"{APPETITES[unit] / per_cpu:.2g}"])
    header = ["", f"{unit} a second", "ours over it", "a CPU-second", "ours over it"]
    table(race.title, [*header, "cores for a GPU"], rows)


def races(setup):
    import bench_images
    from support import hub_tokenizer

    gpt2 = Vocabulary(hub_tokenizer("openai-community/gpt2"), "<|endoftext|>", 50256)
    large = Vocabulary(hub_tokenizer("HuggingFaceTB/SmolLM3-3B"), "<|end_of_text|>", 128001)
    bert = Vocabulary(hub_tokenizer("google-bert/bert-base-uncased"), "[SEP]", 102)
    tokens, code, prose, passages = (
        workloads.dataset(setup.data, name) for name in ["tokens", "code", "prose", "code-passages"]
    )
    photographs = bench_images.dataset(setup, is_optimized=True, is_tiled=False)
    return [
        Race("Ready tokens.", "ready_tokens", tokens),
        Race("Source code, packed, with gpt2.", "packed_text", code, gpt2),
        Race("Source code, packed, with SmolLM3's 128,000 tokens.", "packed_text", code, large),
        Race("Prose, packed, with gpt2.", "packed_text", prose, gpt2, True),
        Race("Prose, packed, with SmolLM3's 128,000 tokens.", "packed_text", prose, large, True),
        Race("Padded BERT batches.", "padded_text", passages, bert),
        # More than a peer reads, since not all go on after one pass.
        Race("ImageNet-style.", "images", workloads.repeated_shard(photographs, 16)),
    ]


def run(setup):
    from servers import keep_to_loopback

    keep_to_loopback(os.environ, setup.data / "nothing")
    print(f"\n{__doc__}")
    for race in races(setup):
        report(race, measure(setup, race))

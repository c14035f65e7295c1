"""Whole jobs, from shards in the page cache to the batches that a trainer gets."""

import os
import sys
import time
from contextlib import ExitStack
from importlib import import_module
from itertools import count, islice
from pathlib import Path
from statistics import median

from harness import in_turns, load, table

TURNS = 5
SECONDS = 2.0

#: A turn of tokenising also ends after so many tokens. All turns together are less than an epoch,
#: since a tokenizer is faster on words that it has seen.
MOST_TOKENS = 8_000_000

#: What one GPU is taken to consume in a second.
APPETITES = {"tokens": 500_000, "images": 3000}


def cpu_seconds():
    """Of this process and its workers."""
    ticks = 0
    for children in Path("/proc/self/task").glob("*/children"):
        for child in children.read_text().split():
            fields = Path(f"/proc/{child}/stat").read_text().rpartition(")")[2].split()
            ticks += int(fields[11]) + int(fields[12])
    return time.process_time() + ticks / os.sysconf("SC_CLK_TCK")


def rates(library, most_units, program, *arguments):
    """Units for each second and each CPU-second, turn by turn. The first turn warms up."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    module, name = program.split(".")
    given = [load(library), *arguments] if module == "job_programs" else arguments
    sizes = getattr(import_module(module), name)(*given)
    while True:
        # What was made ahead doesn't count.
        list(islice(sizes, 8))
        began, cpu_before, units = time.perf_counter(), cpu_seconds(), 0
        while time.perf_counter() - began < SECONDS and units < most_units:
            units += next(sizes)
        yield units / (time.perf_counter() - began), units / (cpu_seconds() - cpu_before)


def our_tokens(folder):
    dataset = load("ours").StreamingDataset(local=folder, batch_size=32, shuffle=True)
    batches = dataset.batches(dtypes={"tokens": "int64"}, tensors="torch", steps=10**9)
    return (batch["tokens"].numel() for batch in batches)


def litdata_tokens(folder):
    from torch.utils.data import DataLoader

    from peers import open_litdata

    *_, dataset = open_litdata(folder, "tokens", False)
    return (batch.long().numel() for _ in count() for batch in DataLoader(dataset, 32))


def run(setup):
    import bench_images
    import workloads
    from bench_race import store
    from servers import keep_to_loopback
    from support import hub_tokenizer

    keep_to_loopback(os.environ, setup.data / "nothing")
    gpt2 = hub_tokenizer("openai-community/gpt2")
    bert = hub_tokenizer("google-bert/bert-base-uncased")
    tokens = workloads.dataset(setup.data, "tokens")
    files = workloads.dataset(setup.data, "packages")
    text = workloads.dataset(setup.data, "passages")
    photographs = bench_images.dataset(setup, is_optimized=True, is_tiled=False)
    images = workloads.repeated_shard(photographs, 100)
    of_litdata = setup.measure("litdata", store, setup.data, "tokens")
    jobs = {
        "ready tokens": [
            ("job_programs.ready_tokens", tokens),
            ("bench_jobs.our_tokens", tokens),
            ("litdata", "bench_jobs.litdata_tokens", of_litdata),
        ],
        "raw text, packed": [
            ("job_programs.packed_text", files, gpt2),
            ("token_loaders.our_packing", files, gpt2),
            ("grain", "token_loaders.grain_packing", files, gpt2),
        ],
        "padded BERT batches": [
            ("job_programs.padded_text", text, bert),
            ("token_loaders.our_padding", text, bert, 512),
            ("grain", "token_loaders.grain_padding", text, bert, 512),
        ],
        "ImageNet-style": [
            ("job_programs.images", images),
            ("image_loaders.ours", images, 2, True),
            ("DALI, on the CPU", "image_loaders.dali", photographs, 2, True),
        ],
    }
    rows = []
    for job, (as_written, pipeline, peer) in jobs.items():
        calls = {
            "upstream": ("upstream", *as_written),
            "unchanged, on us": ("ours", *as_written),
            "our pipeline": ("ours", *pipeline),
            peer[0]: ("ours", *peer[1:]),
        }
        workloads.read_through(as_written[1])
        most_units = MOST_TOKENS if as_written[1] in (files, text) else sys.maxsize
        with ExitStack() as running:
            entrants = {
                name: running.enter_context(setup.entrant(library, rates, most_units, *arguments))
                for name, (library, *arguments) in calls.items()
            }
            turns = in_turns(entrants, 1 + TURNS)
        medians = {name: [*map(median, zip(*own[1:], strict=True))] for name, own in turns.items()}
        appetite = APPETITES["images" if job == "ImageNet-style" else "tokens"]
        for name, (rate, per_cpu) in medians.items():
            figures = [f"{rate:,.0f}", f"{rate / medians['upstream'][0]:.1f}x", f"{per_cpu:,.0f}"]
            rows.append(
                [job if name == "upstream" else "", name, *figures, f"{appetite / per_cpu:.2g}"]
            )
    header = ["job", "loader", "a second", "of upstream", "a CPU-second", "cores for a GPU"]
    table(__doc__, header, rows)

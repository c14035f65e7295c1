"""What sets the limit on a node with many cores: the serial share, and what a thread costs."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack
from itertools import islice
from statistics import median

from harness import in_turns, load, memory_mb, table

TURNS = 4
SECONDS = 1.0
THREADS = [2, 16, 64]
#: Enough to take the paths of a large node, and too few to push each other out of the caches.
PROFILED_THREADS = 4

#: What the gathering threads run under their one lock.
LOCKED = "next_input"
#: A stage that waits for another is not the one that sets the limit.
WAITING = ["recv_timeout", "lock_contended", "Context::wait_until", "sched_yield"]


def batches_of(job, folder, tokenizer, threads):
    from mds_streaming import Pack, Pad, transforms

    def tokenize(**options):
        return {"text": transforms.Tokenize(tokenizer, **options)}

    def augment():
        crop = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
        return {"image": [transforms.Decode(), *crop]}

    size, options = {
        "reading": lambda: (32, {"dtypes": {"tokens": "int64"}}),
        "packing": lambda: (8, {"transforms": tokenize(), "pack": Pack(2048), "count": False}),
        "packing ids": lambda: (8, {"pack": Pack(2048), "count": False}),
        "padding": lambda: (
            32,
            {"transforms": tokenize(max_length=512), "pad": {"input_ids": Pad()}},
        ),
        "images": lambda: (64, {"transforms": augment()}),
    }[job]()
    dataset = load("ours").StreamingDataset(local=folder, batch_size=size, shuffle=True)
    return dataset.batches(threads=threads, steps=10**9, **options)


def take_for(batches, seconds):
    began, count = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        count += sum(1 for _ in islice(batches, 8))
    return count


def costs(_, *job):
    """CPU-seconds for each batch, and private megabytes, turn by turn."""
    batches = batches_of(*job)
    while True:
        # What was made ahead doesn't count.
        take_for(batches, SECONDS / 4)
        before = time.process_time()
        count = take_for(batches, SECONDS)
        yield (time.process_time() - before) / count, memory_mb("RssAnon")


def serial_shares(_, *job):
    """The shares of perf's samples that are under the lock, and on the trainer's thread."""
    load("ours")
    with tempfile.TemporaryDirectory() as scratch:
        file = f"{scratch}/perf.data"
        record = ["perf", "record", "-qN", "-ecpu-clock", "-F997", "-kmono", "-m16M", "-o", file]
        # It comes first, since it can't attach to a process whose threads come and go.
        with subprocess.Popen([*record, "--call-graph=dwarf,32768", f"-p{os.getpid()}"]) as perf:
            time.sleep(SECONDS)
            batches = batches_of(*job)
            take_for(batches, SECONDS)
            began = time.monotonic()
            take_for(batches, 5 * SECONDS)
            span = f"{began:.6f},{time.monotonic():.6f}"
            perf.send_signal(signal.SIGINT)
        script = ["perf", "script", "--no-inline", "-Ftid,ip,sym", f"--time={span}", "-i", file]
        stacks = subprocess.check_output(script, text=True).strip().split("\n\n")
    working = [stack for stack in stacks if not any(name in stack for name in WAITING)]
    locked = sum(LOCKED in stack for stack in working)
    trainers = sum(int(stack.split()[0]) == os.getpid() for stack in working)
    assert locked, f"no stack has `{LOCKED}`"
    return locked / len(working), trainers / len(working)


def speedup(share, threads):
    """Amdahl's law."""
    return 1 / (share + (1 - share) / threads)


def run(setup):
    import bench_images
    import workloads
    from support import hub_tokenizer

    gpt2 = hub_tokenizer("openai-community/gpt2")
    bert = hub_tokenizer("google-bert/bert-base-uncased")
    tokens, files, passages = (
        workloads.dataset(setup.data, name) for name in ["tokens", "packages", "passages"]
    )
    ids = workloads.repeated_shard(workloads.dataset(setup.data, "file-ids"), 100)
    images = workloads.repeated_shard(bench_images.dataset(setup, True, False), 100)
    jobs = {
        "reading ready tokens": ("reading", tokens, None),
        "packing ready ids": ("packing ids", ids, None),
        "packing whole files": ("packing", files, gpt2),
        "packing passages": ("packing", passages, gpt2),
        "padded BERT batches": ("padding", passages, bert),
        "ImageNet-style": ("images", images, None),
    }
    rows = []
    for name, job in jobs.items():
        workloads.read_through(job[1])
        with ExitStack() as running:
            entrants = {
                count: running.enter_context(setup.entrant("ours", costs, *job, count))
                for count in THREADS
            }
            turns = in_turns(entrants, 1 + TURNS)
        cpu = [median(seconds for seconds, _ in own[1:]) for own in turns.values()]
        memory = [f"{own[-1][1]:.0f}" for own in turns.values()]
        rows.append([name, *(f"{own / cpu[0] - 1:+.0%}" for own in cpu[1:]), *memory])
    header = ["", "CPU at 16 threads", "at 64", "MB at 2", "at 16", "at 64"]
    table("Threads on these cores, beside two.", header, rows)

    if not shutil.which("perf"):
        print("\nThe serial share is not measured, since that needs `perf`.")
        return
    rows = []
    for name, job in jobs.items():
        workloads.read_through(job[1])
        shares = setup.measure("ours", serial_shares, *job, PROFILED_THREADS)
        ceilings = [f"{speedup(sum(shares), 16):.1f}x", f"{1 / max(shares):.0f}x"]
        rows.append([name, *(f"{share:.1%}" for share in shares), *ceilings])
    header = ["", "under the lock", "on the trainer's thread", "16 threads give", "ceiling"]
    table("The serial share of the CPU time.", header, rows)

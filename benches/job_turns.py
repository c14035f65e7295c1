"""What runs in each process of `bench_jobs`: a check of its batches, and then its turns."""

import os
import resource
import time
from contextlib import suppress
from importlib import import_module
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

import stores  # noqa: F401 (It puts the peers on the path.)
from entrants import (
    CORES,
    IMAGES,
    LENGTH,
    MAX_LENGTH,
    PACKED_ROWS,
    PADDED_ROWS,
    READY_ROWS,
    SIDE,
    Vocabulary,
)
from harness import load

CHECKED_DOCUMENTS = 16
ROWS = {"ready_tokens": READY_ROWS, "packed_text": PACKED_ROWS, "padded_text": PADDED_ROWS}


def descendants(pid):
    # A thread or a process may end meanwhile.
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError):
                for child in Path(f"/proc/{pid}/task/{thread}/children").read_text().split():
                    yield int(child)
                    yield from descendants(child)


def cpu_seconds():
    """Of all threads of this process and of its descendants, and of children that have ended."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = time.process_time() + ended.ru_utime + ended.ru_stime
    for pid in descendants(os.getpid()):
        with suppress(OSError):
            # This is `clock_getcpuclockid`. The times in /proc are too coarse for a short turn.
            seconds += time.clock_gettime(~pid << 3 | 2)
    return seconds


def digest(ids):
    return xxh3_64_intdigest(ids.astype(np.uint32).tobytes())


def between_ends(ids, end_id):
    return (ids[start + 1 : stop] for start, stop in pairwise(np.flatnonzero(ids == end_id)))


def save_our_documents(_, job, folder, vocabulary, path):
    """Saves a digest of our ids for each document, and gives the count of all tokens."""
    from mds_streaming import StreamingDataset
    from mds_streaming.transforms import Tokenize

    dataset = StreamingDataset(local=folder, batch_size=1)
    if job == "ready_tokens":
        documents = (sample["tokens"] for sample in dataset)
    else:
        vocabulary = Vocabulary(*vocabulary)
        cut = {"max_length": MAX_LENGTH} if job == "padded_text" else {}
        batches = dataset.batches(transforms={"text": Tokenize(vocabulary.path, **cut)})
        documents = (batch["input_ids"][0] for batch in batches)
    digests, tokens = [], 0
    for ids in documents:
        tokens += len(ids)
        # Source code spells out the end token here and there.
        if job == "packed_text" and vocabulary.end_id in ids:
            end = [vocabulary.end_id]
            digests += map(digest, between_ends(np.concatenate([end, ids, end]), *end))
        else:
            digests.append(digest(ids))
    np.save(path, np.array(digests, np.uint64))
    return tokens


def check_images(batch):
    assert (batch.shape, batch.dtype) == ((IMAGES, 3, SIDE, SIDE), np.float32)
    assert abs(batch.mean()) < 1 and 0.5 < batch.std() < 2, "the images are not normalised"


def check_tokens(batches, job, vocabulary, our_documents):
    """Each whole document in the first batches must have our ids. Gives the tokens that it took."""
    ours, checked, tokens = set(np.load(our_documents).tolist()), 0, 0
    for batch in map(np.asarray, islice(batches, 200)):
        assert (len(batch), batch.dtype) == (ROWS[job], np.int64)
        assert job == "padded_text" or batch.shape[1] == LENGTH
        tokens += batch.size
        for row in batch:
            if job == "packed_text":
                documents = list(between_ends(row, vocabulary.end_id))
            else:
                documents = [np.trim_zeros(row, "b") if job == "padded_text" else row]
            assert all(digest(ids) in ours for ids in documents), "these ids are not ours"
            checked += len(documents)
        if checked >= CHECKED_DOCUMENTS:
            return tokens
    raise AssertionError("too few whole documents came")


def turns(library, program, folder, race, *arguments):
    """Units, seconds and CPU-seconds, turn by turn. The first turn warms up."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    # Loaders have threads or workers of their own, which torch's threads would only hinder.
    os.environ["OMP_NUM_THREADS"] = "1"
    module, function = program.split(".")
    if module == "as_written":
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
    package = [load(library)] if module == "as_written" else []
    vocabulary = race["vocabulary"] and Vocabulary(*race["vocabulary"])
    open_loader = getattr(import_module(f"entrants.{module}"), function)
    batches = open_loader(*package, folder, *([vocabulary] if vocabulary else []), *arguments)
    units = 0
    if module == "bare":
        sizes = batches
    elif function == "images":
        check_images(np.asarray(next(batches)))
        sizes = map(len, batches)
    else:
        units = check_tokens(batches, function, vocabulary, race["our_documents"])
        sizes = (batch.shape[0] * batch.shape[1] for batch in batches)
    units += next(sizes)
    for most_units in race["most_units"]:
        cpu_before, began = cpu_seconds(), time.perf_counter()
        while time.perf_counter() - began < race["seconds"] and units < most_units:
            units += next(sizes)
        yield units, time.perf_counter() - began, cpu_seconds() - cpu_before
        units = 0

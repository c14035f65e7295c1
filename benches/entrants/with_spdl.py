"""SPDL, on one memory-mapped file. It runs its user's functions in threads, and has no packer."""

from itertools import chain

import numpy as np
from spdl.pipeline import PipelineBuilder

from entrants import CORES, IMAGES, PADDED_ROWS, READY_ROWS, parts
from stores import Flat


def mapped(count, batch_size, load):
    """Its cost for each item is high, so an item is the indices of many samples."""

    def indices():
        draws = np.random.default_rng(0)
        while True:
            yield from draws.permutation(count)[count % batch_size :].reshape(-1, batch_size)

    builder = PipelineBuilder().add_source(indices()).pipe(load, concurrency=CORES).add_sink()
    pipeline = builder.build(num_threads=CORES, max_failures=0, use_thread_output_queue=True)
    with pipeline.auto_stop():
        yield from pipeline


def collated(folder, batch_size, collate):
    records = Flat(folder)
    return mapped(
        len(records), batch_size, lambda ats: collate([records[at] for at in ats.tolist()])
    )


def ready_tokens(folder):
    rows = Flat(folder).token_rows()

    def load(ats):
        return [rows[own].astype(np.int64) for own in ats.reshape(-1, READY_ROWS)]

    return chain.from_iterable(mapped(len(rows), 16 * READY_ROWS, load))


def packed_text(folder, vocabulary):
    """Calls of 16 or 64 documents lose, and gigatoken's own threads are no faster."""
    runs = collated(folder, 256, lambda texts: parts.encode(vocabulary, texts)[0])
    return (batch["input_ids"] for batch in parts.packed(runs, vocabulary))


def padded_text(folder, vocabulary):
    def collate(texts):
        starts = range(0, len(texts), PADDED_ROWS)
        return [parts.padded(vocabulary, texts[at : at + PADDED_ROWS]) for at in starts]

    batches = chain.from_iterable(collated(folder, 8 * PADDED_ROWS, collate))
    return (batch["input_ids"] for batch in batches)


def images(folder):
    return collated(folder, IMAGES, parts.augmented)

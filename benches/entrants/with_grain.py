"""grain, on one memory-mapped file. Its threads beat its worker processes."""

from functools import partial

import grain
import numpy as np

from entrants import CORES, IMAGES, LENGTH, PACKED_ROWS, PADDED_ROWS, READY_ROWS, parts
from stores import Flat


def collated(source, batch_size, collate, threads):
    samples = grain.MapDataset.source(source).shuffle(seed=0).repeat()
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)
    return samples.batch(batch_size, batch_fn=collate).to_iter_dataset(options)


def ready_tokens(folder):
    widen = partial(np.array, dtype=np.int64)
    return iter(collated(Flat(folder).token_rows(), READY_ROWS, widen, threads=0))


class Apart(grain.experimental.FlatMapTransform):
    def flat_map(self, documents):
        return [{"input_ids": ids} for ids in documents]


def packed_text(folder, vocabulary):
    groups = collated(Flat(folder), 64, partial(parts.encode_each, vocabulary), CORES)
    rows = grain.experimental.ConcatThenSplitIterDataset(
        grain.experimental.FlatMapIterDataset(groups, Apart()), length_struct={"input_ids": LENGTH}
    )

    def stack(rows):
        names = ["input_ids", "input_ids_positions"]
        return {name: np.array([row[name] for row in rows], np.int64) for name in names}

    return (batch["input_ids"] for batch in rows.batch(PACKED_ROWS, batch_fn=stack))


def padded_text(folder, vocabulary):
    """The tokenizer has threads of its own."""
    batches = collated(Flat(folder), PADDED_ROWS, partial(parts.padded, vocabulary), threads=0)
    return (batch["input_ids"] for batch in batches)


def images(folder):
    return iter(collated(Flat(folder), IMAGES, parts.augmented, CORES))

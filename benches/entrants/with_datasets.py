"""Hugging Face's `datasets`, on memory-mapped Arrow files. It has no packer."""

from itertools import count

import datasets
import numpy as np
from torch.utils.data import BatchSampler, DataLoader, RandomSampler

from entrants import CORES, IMAGES, PADDED_ROWS, READY_ROWS, parts


def collated(folder, batch_size, collate, workers=0):
    """Each batch is one look-up of random rows, whose only column goes to `collate`.

    An `IterableDataset` is slower. Workers lose to a tokenizer's own threads.
    """
    dataset = datasets.load_from_disk(folder).with_format("arrow")
    loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=BatchSampler(RandomSampler(dataset), batch_size, drop_last=True),
        collate_fn=lambda table: collate(table.column(0)),
        num_workers=workers,
        persistent_workers=workers > 0,
    )
    return (batch for _ in count() for batch in loader)


def ready_tokens(folder):
    def collate(column):
        return column.combine_chunks().flatten().to_numpy().reshape(len(column), -1)

    return (batch.astype(np.int64) for batch in collated(folder, READY_ROWS, collate))


def packed_text(folder, vocabulary):
    def encode(texts):
        return parts.encode(vocabulary, texts.cast("binary").to_pylist(), is_parallel=True)[0]

    runs = collated(folder, 512, encode)
    return (batch["input_ids"] for batch in parts.packed(runs, vocabulary))


def padded_text(folder, vocabulary):
    batches = collated(
        folder, PADDED_ROWS, lambda texts: parts.padded(vocabulary, texts.to_pylist())
    )
    return (batch["input_ids"] for batch in batches)


def images(folder):
    return collated(folder, IMAGES, lambda files: parts.augmented(files.to_pylist()), CORES)

"""litdata, on its own chunks. It reads MDS only if the shards are compressed."""

from functools import partial
from itertools import count

import numpy as np
from litdata import StreamingDataLoader, StreamingDataset, TokensLoader
from litdata.pipeline import Pipeline
from torch.utils.data import DataLoader

from entrants import CORES, IMAGES, LENGTH, PACKED_ROWS, PADDED_ROWS, READY_ROWS, parts


def endless(loader):
    return (batch for _ in count() for batch in loader)


def ready_tokens(folder):
    """Its own loader is slower, and with workers slower still."""
    dataset = StreamingDataset(f"{folder}/blocks", shuffle=True, item_loader=TokensLoader(LENGTH))
    return endless(DataLoader(dataset, READY_ROWS, collate_fn=partial(np.array, dtype=np.int64)))


def packed_text(folder, vocabulary):
    """With one lane, inline. Its threads lose, and gigatoken in a `map` is no faster."""
    import fastokens

    tokenizer = fastokens.Tokenizer.from_file(vocabulary.path)
    documents = Pipeline.from_path(f"{folder}/samples", num_lanes=1)
    rows = documents.tokenize(tokenizer, eos_token_id=vocabulary.end_id).pack(LENGTH)
    return (batch["input_ids"] for batch in endless(rows.batch(PACKED_ROWS, drop_last=True)))


def collated(folder, batch_size, column, collate):
    """Threads beat processes."""
    loader = StreamingDataLoader(
        StreamingDataset(f"{folder}/samples", shuffle=True, drop_last=True),
        batch_size=batch_size,
        collate_fn=lambda samples: collate([sample[column] for sample in samples]),
        num_workers=CORES,
        backend="thread",
    )
    return endless(loader)


def padded_text(folder, vocabulary):
    batches = collated(folder, PADDED_ROWS, "text", partial(parts.padded, vocabulary))
    return (batch["input_ids"] for batch in batches)


def images(folder):
    return collated(folder, IMAGES, "image", parts.augmented)

"""Streams whose tokens tell where they are from, and runs of them on several ranks."""

from itertools import islice

import numpy as np

from documents import write
from mds_streaming import StreamingDataset

STREAM, DOCUMENT = 10**8, 10**4


def write_stream(folder, number, lengths, column="input_ids"):
    """No token comes twice, in this stream or in one of another number."""
    samples = (
        {column: np.arange(length) + number * STREAM + at * DOCUMENT, "score": at % 10}
        for at, length in enumerate(lengths)
    )
    return write(folder, {column: "ndarray:int64", "score": "int"}, samples, size_limit=1 << 13)


def all_tokens(number, lengths, kept=lambda at: True):
    own = [(at, length) for at, length in enumerate(lengths) if kept(at)]
    return [number * STREAM + at * DOCUMENT + token for at, size in own for token in range(size)]


def documents_in(tokens):
    return {token % STREAM // DOCUMENT for token in tokens}


def rows_of(batch):
    pairs = zip(batch["input_ids"], batch["sequence_id"], strict=True)
    return [ids[pieces >= 0].tolist() for ids, pieces in pairs]


def of_stream(number, rows):
    return [token for row in rows for token in row if token // STREAM == number]


def run(arguments, options, steps, state=None, ranks=1, global_batch=8, rows_of=rows_of):
    """The next steps' global rows, and each rank's state after them. `arguments` makes the data
    set's."""
    by_rank, states = [], []
    for rank in range(ranks):
        place = {"rank": rank, "world_size": ranks, "ranks_per_node": ranks}
        dataset = StreamingDataset(batch_size=global_batch // ranks, **place, **arguments())
        if state:
            dataset.load_state_dict(state)
        batches = dataset.batches(**{"steps": 10**6} | options)
        by_rank.append([row for batch in islice(batches, steps) for row in rows_of(batch)])
        states.append(batches.state_dict())
    return [row for turn in zip(*by_rank, strict=True) for row in turn], states

"""Small data sets of text and of ids, for the tests of transforms and packing."""

import inspect

import numpy as np

from mds_streaming import MDSWriter, StreamingDataset
from support import hub_tokenizer

END = "<|endoftext|>"


def gpt2():
    return hub_tokenizer("openai-community/gpt2")


def bert():
    return hub_tokenizer("google-bert/bert-base-uncased")


def paragraphs(count=200):
    pieces = inspect.getsource(inspect).split("\n\n")
    return [text for text in pieces if text.strip()][:count]


def write(folder, columns, samples, size_limit=4096):
    with MDSWriter(out=str(folder), columns=columns, size_limit=size_limit) as writer:
        for sample in samples:
            writer.write(sample)
    return str(folder)


def write_texts(folder, texts):
    samples = ({"id": number, "text": text} for number, text in enumerate(texts))
    return write(folder, {"id": "int", "text": "str"}, samples)


def numbered_tokens(number):
    """Each token tells its document, and its place there. A few documents are long."""
    length = 75 if number % 29 == 0 else number * 7 % 19 + 1
    return np.arange(1, length + 1, dtype=np.uint16) + 100 * number


def write_ids(folder, count=203):
    samples = ({"input_ids": numbered_tokens(number)} for number in range(count))
    return write(folder, {"input_ids": "ndarray:uint16"}, samples, size_limit=1024)


def open_rank(folder, batch_size=4, rank=0, ranks=1, **options):
    place = {"rank": rank, "world_size": ranks, "ranks_per_node": ranks}
    return StreamingDataset(local=folder, batch_size=batch_size, **place, **options)


def unpadded(batches, name="input_ids", mask="attention_mask"):
    return [
        row[is_real == 1].tolist()
        for batch in batches
        for row, is_real in zip(batch[name], batch[mask], strict=True)
    ]

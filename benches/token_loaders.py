"""Each library's way from stored documents to batches. Each yields its batches' token counts."""

import os
import random
import sys

import numpy as np
from torch.utils.data import DataLoader
from transformers import PreTrainedTokenizerFast

from entrants import ENDLESS, LENGTH, PACKED_ROWS, PADDED_ROWS
from mds_streaming import Pack, Pad, StreamingDataset
from mds_streaming.transforms import Tokenize

sys.path.append(os.path.join(os.environ["MDS_TEST_PACKAGES"], "peers"))

END = "<|endoftext|>"


def in_memory(folder, column):
    """Peers that can do without a file format get their documents for nothing."""
    documents = [sample[column] for sample in StreamingDataset(local=folder, batch_size=1)]
    random.Random(0).shuffle(documents)
    return documents


def our_packing(folder, tokenizer, method="concat", before=()):
    dataset = StreamingDataset(local=folder, batch_size=PACKED_ROWS, shuffle=True)
    transforms = tokenizer and {"text": [*before, Tokenize(tokenizer, eos_text=END)]}
    for batch in dataset.batches(
        transforms=transforms, pack=Pack(LENGTH, method=method), steps=ENDLESS, count=False
    ):
        yield batch["input_ids"].size


def our_packing_after_a_function(folder, tokenizer):
    return our_packing(folder, tokenizer, before=[lambda text: text])


def grain_packing(folder):
    import grain

    documents = grain.MapDataset.source(in_memory(folder, "input_ids"))
    documents = documents.map(lambda ids: {"input_ids": ids}).repeat()
    unthreaded = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    rows = grain.experimental.ConcatThenSplitIterDataset(
        documents.to_iter_dataset(unthreaded), length_struct={"input_ids": LENGTH}
    )
    for batch in rows.batch(PACKED_ROWS):
        yield batch["input_ids"].size


def our_padding(folder, tokenizer, max_length):
    dataset = StreamingDataset(local=folder, batch_size=PADDED_ROWS, shuffle=True, columns=["text"])
    transforms = {"text": Tokenize(tokenizer, max_length=max_length)}
    for batch in dataset.batches(
        transforms=transforms, pad={"input_ids": Pad()}, tensors="torch", steps=ENDLESS
    ):
        yield batch["input_ids"].numel()


def padding_in_getitem(folder, tokenizer, max_length):
    """As upstream's text classes do it, but on our reader, and with the cheapest collation."""
    import torch

    encode = PreTrainedTokenizerFast(tokenizer_file=tokenizer)

    class Tokenised(StreamingDataset):
        def __getitem__(self, at):
            return encode(
                super().__getitem__(at)["text"], truncation=True, max_length=max_length
            ).input_ids

    def pad(samples):
        input_ids = np.zeros((len(samples), max(map(len, samples))), np.int64)
        for row, ids in zip(input_ids, samples, strict=True):
            row[: len(ids)] = ids
        return {
            "input_ids": torch.from_numpy(input_ids),
            "attention_mask": torch.from_numpy(input_ids > 0),
        }

    dataset = Tokenised(local=folder, batch_size=PADDED_ROWS, shuffle=True, columns=["text"])
    for batch in DataLoader(dataset, PADDED_ROWS, collate_fn=pad):
        yield batch["input_ids"].numel()

"""The jobs as upstream's users write them, with `transformers` and Pillow.

`package` is upstream or us, and nothing else differs: that is what `mds run` does.
"""

import io
from itertools import count

import numpy as np
import torch

from entrants import (
    CORES,
    IMAGES,
    LENGTH,
    MAX_LENGTH,
    MEAN,
    PACKED_ROWS,
    PADDED_ROWS,
    READY_ROWS,
    SIDE,
    STD,
)


def endless(package, dataset, batch_size, **options):
    loader = package.StreamingDataLoader(
        dataset, batch_size=batch_size, num_workers=CORES, persistent_workers=True, **options
    )
    return (batch for _ in count() for batch in loader)


def fast_tokenizer(path, **special_tokens):
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(tokenizer_file=path, **special_tokens)


def ready_tokens(package, folder):
    class Tokens(package.StreamingDataset):
        def __getitem__(self, at):
            return torch.from_numpy(super().__getitem__(at)["tokens"].astype(np.int64))

    dataset = Tokens(local=folder, batch_size=READY_ROWS, shuffle=True)
    return endless(package, dataset, READY_ROWS)


def packed_text(package, folder, vocabulary):
    encode = fast_tokenizer(vocabulary.path)

    class Packed(package.StreamingDataset):
        def __iter__(self):
            ids = []
            for sample in super().__iter__():
                ids += encode(sample["text"], return_attention_mask=False).input_ids
                ids.append(vocabulary.end_id)
                whole = len(ids) - len(ids) % LENGTH
                yield from torch.tensor(ids[:whole]).view(-1, LENGTH)
                del ids[:whole]

    dataset = Packed(local=folder, batch_size=PACKED_ROWS, shuffle=True)
    return endless(package, dataset, PACKED_ROWS)


def padded_text(package, folder, vocabulary):
    from transformers import DataCollatorWithPadding

    encode = fast_tokenizer(vocabulary.path, pad_token="[PAD]")

    class Tokenised(package.StreamingDataset):
        def __getitem__(self, at):
            return encode(super().__getitem__(at)["text"], truncation=True, max_length=MAX_LENGTH)

    dataset = Tokenised(local=folder, batch_size=PADDED_ROWS, shuffle=True)
    batches = endless(package, dataset, PADDED_ROWS, collate_fn=DataCollatorWithPadding(encode))
    return (batch["input_ids"] for batch in batches)


def images(package, folder):
    from PIL import Image
    from torchvision import transforms

    steps = [transforms.RandomResizedCrop(SIDE), transforms.RandomHorizontalFlip()]
    augment = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])

    class Images(package.StreamingDataset):
        def __getitem__(self, at):
            file = io.BytesIO(super().__getitem__(at)["image"])
            return augment(Image.open(file).convert("RGB"))

    return endless(package, Images(local=folder, batch_size=IMAGES, shuffle=True), IMAGES)

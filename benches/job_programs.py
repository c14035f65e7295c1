"""Whole jobs, as upstream's users write them. Each gives its batches' sizes, in tokens or images.

`package` is upstream or us, and nothing else differs: that is what `mds run` does.
"""

import io
from itertools import count

import numpy as np
import torch

WORKERS = 2
LENGTH = 2048
END_ID = 50256


def endless(package, dataset, batch_size, **options):
    loader = package.StreamingDataLoader(
        dataset, batch_size=batch_size, num_workers=WORKERS, persistent_workers=True, **options
    )
    return (batch for _ in count() for batch in loader)


def fast_tokenizer(path, **special_tokens):
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(tokenizer_file=path, **special_tokens)


def ready_tokens(package, folder):
    class Tokens(package.StreamingDataset):
        def __getitem__(self, at):
            return torch.from_numpy(super().__getitem__(at)["tokens"].astype(np.int64))

    dataset = Tokens(local=folder, batch_size=32, shuffle=True)
    return (batch.numel() for batch in endless(package, dataset, 32))


def packed_text(package, folder, tokenizer):
    encode = fast_tokenizer(tokenizer)

    class Packed(package.StreamingDataset):
        def __iter__(self):
            ids = []
            for sample in super().__iter__():
                ids += [*encode(sample["text"], return_attention_mask=False).input_ids, END_ID]
                whole = len(ids) - len(ids) % LENGTH
                yield from torch.tensor(ids[:whole]).view(-1, LENGTH)
                del ids[:whole]

    dataset = Packed(local=folder, batch_size=8, shuffle=True)
    return (batch.numel() for batch in endless(package, dataset, 8))


def padded_text(package, folder, tokenizer):
    from transformers import DataCollatorWithPadding

    encode = fast_tokenizer(tokenizer, pad_token="[PAD]")

    class Tokenised(package.StreamingDataset):
        def __getitem__(self, at):
            return encode(super().__getitem__(at)["text"], truncation=True, max_length=512)

    dataset = Tokenised(local=folder, batch_size=32, shuffle=True)
    batches = endless(package, dataset, 32, collate_fn=DataCollatorWithPadding(encode))
    return (batch["input_ids"].numel() for batch in batches)


def images(package, folder):
    from PIL import Image
    from torchvision import transforms

    from image_loaders import MEAN, STD

    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    augment = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])

    class Images(package.StreamingDataset):
        def __getitem__(self, at):
            file = io.BytesIO(super().__getitem__(at)["image"])
            return augment(Image.open(file).convert("RGB"))

    return map(len, endless(package, Images(local=folder, batch_size=64, shuffle=True), 64))

"""Data sets and collators as programs write them. Each function gives one of both."""

import io

import numpy as np
import torch
from torch.utils.data import DataLoader as DataLoader


def _subclass(package, folder, batch_size, convert, **options):
    class Subclass(package.StreamingDataset):
        def __getitem__(self, at):
            return convert(super().__getitem__(at))

    return Subclass(local=folder, batch_size=batch_size, **{"shuffle": True, **options})


def tokens(package, folder, batch_size):
    def convert(sample):
        return {"input_ids": torch.from_numpy(sample["tokens"].astype(np.int64))}

    return _subclass(package, folder, batch_size, convert), None


def files(package, folder, batch_size):
    return _subclass(package, folder, batch_size, dict), None


def latents(package, folder, batch_size):
    def convert(sample):
        return {"latents": torch.from_numpy(sample["latents"])}

    return _subclass(package, folder, batch_size, convert), None


def decoding(package, folder, batch_size):
    from PIL import Image
    from torchvision import transforms

    augment = transforms.Compose([transforms.RandomResizedCrop(224), transforms.ToTensor()])

    def convert(sample):
        return {"image": augment(Image.open(io.BytesIO(sample["image"])).convert("RGB"))}

    return _subclass(package, folder, batch_size, convert), None


def foundry(package, folder, batch_size):
    """Shaped like llm-foundry's: a tensor for each sample, Hugging Face's collator, and an id for
    each document in a row."""
    from transformers import DataCollatorForLanguageModeling, PreTrainedTokenizerFast

    from support import hub_tokenizer

    tokenizer_file = hub_tokenizer("openai-community/gpt2")
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=tokenizer_file, pad_token="<|endoftext|>")
    add_labels = DataCollatorForLanguageModeling(tokenizer, mlm=False)

    def collate(samples):
        batch = add_labels(samples)
        ends = torch.cumsum(batch["input_ids"] == tokenizer.pad_token_id, dim=1)
        batch["sequence_id"] = torch.cat([ends.new_zeros(len(ends), 1), ends[:, :-1]], dim=1)
        return batch

    def convert(sample):
        return torch.from_numpy(sample["tokens"][:2048].copy()).to(torch.int64)

    # Upstream's order for `py1e` depends on the processor.
    return _subclass(package, folder, batch_size, convert, shuffle_algo="py1br"), collate


def read(batch):
    """Touches each page of each tensor, as an upload would."""
    for value in batch.values():
        if isinstance(value, torch.Tensor):
            value.numpy().reshape(-1)[:: 4096 // value.element_size()].max()


PROGRAMS = {
    "tokens": tokens,
    "140 KB of bytes": files,
    "latents": latents,
    "decoding with Pillow": decoding,
    "llm-foundry": foundry,
}

"""What the peers leave to their users, made of the fastest packages that we found.

For BPE that is gigatoken, ahead of fastokens and `tokenizers` 1.0, and far ahead of tuetoken, tokie
and tiktoken. For WordPiece it is tokie, ahead of `tokenizers` 1.0. For JPEGs it is torchvision,
ahead of OpenCV with antialiasing, Pillow, and FFmpeg through `spdl.io`.
"""

import math
import random
import threading
from functools import cache
from itertools import pairwise

import numpy as np

from entrants import LENGTH, MAX_LENGTH, MEAN, PACKED_ROWS, SIDE, STD

#: Without it, two threads would each load a tokenizer, with a cache of its own.
LOADING = threading.Lock()


@cache
def bpe(path):
    import gigatoken

    return gigatoken.Tokenizer(path)


@cache
def word_piece(path):
    import tokie

    tokenizer = tokie.Tokenizer.from_json(path)
    tokenizer.enable_truncation(MAX_LENGTH)
    return tokenizer


def encode(vocabulary, texts, is_parallel=False):
    """The ids of all the texts, each with its end token, and where each text's ids start."""
    end = vocabulary.end if isinstance(texts[0], str) else vocabulary.end.encode()
    with LOADING:
        tokenizer = bpe(vocabulary.path)
    ids = tokenizer.encode_batch([text + end for text in texts], parallel=is_parallel)
    return ids.layout.content.data, ids.layout.offsets.data


def encode_each(vocabulary, texts, is_parallel=False):
    ids, starts = encode(vocabulary, texts, is_parallel)
    return [ids[start:stop] for start, stop in pairwise(starts.tolist())]


def packed(runs, vocabulary):
    """Cuts runs of ids into batches. Unlike a library's packer, it can't be resumed."""
    size = PACKED_ROWS * LENGTH
    counts, rest = np.arange(size), np.empty(0, np.uint32)
    for run in runs:
        ids = np.concatenate([rest, run])
        whole = len(ids) - len(ids) % size
        for own in ids[:whole].reshape(-1, size):
            is_last = own == vocabulary.end_id
            is_last[LENGTH - 1 :: LENGTH] = True
            stops = np.flatnonzero(is_last) + 1
            starts = np.concatenate([[0], stops[:-1]])
            yield {
                "input_ids": own.astype(np.int64).reshape(-1, LENGTH),
                "position_ids": (counts - np.repeat(starts, stops - starts)).reshape(-1, LENGTH),
            }
        rest = ids[whole:]


def padded(vocabulary, texts):
    texts = [text if isinstance(text, str) else text.decode() for text in texts]
    ids, lengths = word_piece(vocabulary.path).encode_batch_flat(texts, add_special_tokens=True)
    lengths = lengths.astype(np.int64)
    mask = np.arange(lengths.max()) < lengths[:, None]
    input_ids = np.zeros(mask.shape, np.int64)
    input_ids[mask] = ids
    return {"input_ids": input_ids, "attention_mask": mask}


def random_box(height, width):
    """What `RandomResizedCrop` draws, without its slow calls to torch."""
    for _ in range(10):
        area = height * width * random.uniform(0.08, 1)
        ratio = (4 / 3) ** random.uniform(-1, 1)
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if rows <= height and columns <= width:
            top, left = random.randint(0, height - rows), random.randint(0, width - columns)
            return slice(top, top + rows), slice(left, left + columns)
    return slice(None), slice(None)


def augmented(files):
    """A batch from JPEG files. All that takes time lets go of the GIL."""
    import torch
    from torchvision.io import decode_jpeg

    std = torch.tensor(STD).view(3, 1, 1)
    scale, shift = 1 / (255 * std), -torch.tensor(MEAN).view(3, 1, 1) / std
    batch = torch.empty(len(files), 3, SIDE, SIDE)
    for out, file in zip(batch, files, strict=True):
        image = decode_jpeg(torch.frombuffer(file, dtype=torch.uint8), "RGB")
        rows, columns = random_box(*image.shape[1:])
        image = torch.nn.functional.interpolate(
            image[None, :, rows, columns], (SIDE, SIDE), mode="bilinear", antialias=True
        )[0]
        if random.random() < 0.5:
            image = image.contiguous().flip(2)
        out.copy_(image).mul_(scale).add_(shift)
    return batch

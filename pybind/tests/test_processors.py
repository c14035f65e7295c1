"""Work that has vector code for each kind of processor, against oracles that need no torch.

So these tests are quick enough to run under emulation too.
"""

import numpy as np
import pytest
from PIL import Image
from tokenizers import Tokenizer

from documents import bert, gpt2, open_rank, paragraphs, unpadded, write, write_texts
from mds_streaming import Pad
from mds_streaming.transforms import (
    Decode,
    Normalize,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Tokenize,
)
from pictures import KINDS, opened, pixels, scene, transformed, write_images


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_augmented_images_have_pillows_pixels(interpolation, tmp_path):
    files = [save(scene(*size)) for size in [(75, 131), (120, 97)] for save in KINDS.values()]
    folder = write_images(tmp_path, files)
    for file, row in zip(files, transformed(folder, [Decode()]), strict=True):
        assert np.array_equal(row["image"], pixels(opened(file)))

    crop = RandomResizedCrop((40, 56), interpolation=interpolation, report=True)
    steps = [Decode(), crop, RandomHorizontalFlip(1), Normalize(0.5, 0.25)]
    for file, row in zip(files, transformed(folder, steps), strict=True):
        top, left, height, width = row["image_box"]
        image = opened(file).crop((left, top, left + width, top + height))
        image = image.resize((56, 40), Image.Resampling[interpolation.upper()])
        levels = pixels(image)[:, :, ::-1].astype(np.float32)
        assert np.array_equal(row["image"], (levels / 255 - 0.5) / 0.25)


@pytest.mark.parametrize("tokenizer", [gpt2, bert])
def test_tokens_are_those_of_the_python_package(tokenizer, tmp_path):
    texts = [*paragraphs(), "Grüße aus 東京 🙂\t\n" * 9]
    batches = open_rank(write_texts(tmp_path, texts)).batches(
        transforms={"text": Tokenize(tokenizer())}, pad={"input_ids": Pad()}
    )
    oracle = Tokenizer.from_file(tokenizer())
    assert unpadded(batches) == [oracle.encode(text).ids for text in texts]


def test_floats_are_rounded_as_by_numpy(tmp_path):
    values = np.random.default_rng(0).standard_normal((4, 999), np.float32) * 1000
    folder = write(tmp_path, {"values": "ndarray:float32"}, [{"values": row} for row in values])
    (batch,) = open_rank(folder).batches(dtypes={"values": "float16"})
    assert np.array_equal(batch["values"], values.astype(np.float16))

"""Data sets, each written when it is first asked for. Nothing is downloaded."""

import functools
import io
import os
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

from gpu_checks.task import require
from mds_streaming import MDSWriter

LENGTH, VOCABULARY, CLASSES, END = 2048, 8192, 1000, "<end>"


def written_once(write):
    """Makes `write(rig, out)` into a function of the rig that gives the folder."""

    @functools.wraps(write)
    def folder_of(rig):
        folder = rig.folder / write.__name__
        if not folder.exists():
            # A process that is stopped must leave no half of a data set for the next.
            staged = tempfile.mkdtemp(dir=rig.folder)
            write(rig, staged)
            os.rename(staged, folder)
        return str(folder)

    return folder_of


def _write_rows(out, count, length, ids):
    draws = np.random.default_rng(0)
    with MDSWriter(out=out, columns={"tokens": f"ndarray:int32:{length}"}) as writer:
        for _ in range(count):
            writer.write({"tokens": draws.integers(0, ids, length, np.int32)})


@written_once
def rows(rig, out):
    """Every bit is random. For a GPU, there are more than a processor's cache holds."""
    _write_rows(out, 32_768 if rig.is_gpu else 1024, LENGTH, 1 << 31)


@written_once
def few_rows(rig, out):
    _write_rows(out, 256, LENGTH, 1 << 31)


@written_once
def token_rows(rig, out):
    _write_rows(out, 4096, LENGTH // 2, VOCABULARY)


def _write_documents(out, seed):
    draws = np.random.default_rng(seed)
    columns = {"input_ids": "ndarray:uint16", "weight": "float32", "name": "str"}
    with MDSWriter(out=out, columns=columns) as writer:
        for number in range(4096):
            ids = draws.integers(0, 1 << 16, int(2 ** draws.uniform(1, 10)), np.uint16)
            writer.write({"input_ids": ids, "weight": draws.random(), "name": f"{seed}/{number}"})


@written_once
def documents(rig, out):
    _write_documents(out, 1)


@written_once
def other_documents(rig, out):
    _write_documents(out, 2)


@written_once
def photos(rig, out):
    """JPEGs of 500 x 375 and about 100 KB, as ImageNet's are."""
    require("PIL")
    from PIL import Image

    draws = np.random.default_rng(0)
    with MDSWriter(out=out, columns={"image": "bytes", "label": "int"}) as writer:
        for _ in range(256 if rig.is_gpu else 16):
            shapes = Image.fromarray(draws.integers(20, 236, (24, 32, 3), np.uint8))
            grain = draws.integers(-20, 20, (375, 500, 1), np.int16)
            pixels = (np.asarray(shapes.resize((500, 375))) + grain).clip(0, 255).astype(np.uint8)
            file = io.BytesIO()
            Image.fromarray(pixels).save(file, "JPEG", quality=90)
            writer.write({"image": file.getvalue(), "label": int(draws.integers(CLASSES))})


@written_once
def texts(rig, out):
    """Passages of Python's standard library, and a `tokenizer.json` that is trained on them."""
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[: None if rig.is_gpu else 10]
    text = "".join(file.read_text(errors="replace") for file in files)
    passages = [text[at : at + 4000] for at in range(0, len(text), 4000)]
    with MDSWriter(out=out, columns={"text": "str"}) as writer:
        for passage in passages:
            writer.write({"text": passage})
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=[END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(passages[::4], trainer)
    tokenizer.save(f"{out}/tokenizer.json")

"""The ready-made classes give upstream's samples, in upstream's order."""

from operator import attrgetter, neg

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor

import mds_streaming as streaming
from support import save_tokenizer


def picture(n):
    return Image.new("L", (3, 2), n)


def numbers(*values):
    return np.array(values, np.int32).tobytes()


def masked(n):
    lists = {"input_ids": [n, 1, 2], "input_mask": [1, 1, 0], "segment_ids": [0, 0, 1]}
    lists |= {"masked_lm_positions": [1], "masked_lm_ids": [n]}
    return {name: numbers(*values) for name, values in lists.items()}


def boxed(n):
    return {
        "img": picture(n),
        "img_id": n,
        "htot": 2,
        "wtot": 3,
        "bbox_sizes": [n],
        "bbox_labels": [],
    }


TOKENS = {"tokenizer_name": "TOKENIZER", "max_seq_len": 4, "group_method": "truncate"}
VIDEOS = {"extra_local": "EXTRA_LOCAL", "extra_remote": "EXTRA_REMOTE"}
CASES = {
    "text.StreamingC4": (lambda n: {"text": "a b " * (n % 4)}, TOKENS),
    "text.StreamingPile": (lambda n: {"text": "b " * (n % 7)}, TOKENS),
    "text.StreamingEnWiki": (masked, {}),
    "vision.StreamingCIFAR10": (lambda n: {"x": picture(n), "y": n}, {}),
    "vision.StreamingImageNet": (lambda n: {"x": picture(n), "y": n}, {"target_transform": neg}),
    "vision.StreamingADE20K": (lambda n: {"x": picture(n), "y": n}, {"transform": to_tensor}),
    "vision.StreamingCOCO": (boxed, {}),
    "multimodal.StreamingInsideWebVid": (lambda n: {"content": bytes([n])}, {}),
    "multimodal.StreamingOutsideGIWebVid": (lambda n: {"content_path": f"{n}.mp4"}, VIDEOS),
    "multimodal.StreamingOutsideDTWebVid": (lambda n: {"content_path": f"{n}.mp4"}, VIDEOS),
}


def plain(value):
    if isinstance(value, (list, tuple)):
        return type(value)(map(plain, value))
    if hasattr(value, "items"):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, (np.ndarray, torch.Tensor)):
        return str(value.dtype), value.tolist()
    return (value.mode, value.tobytes()) if isinstance(value, Image.Image) else value


@pytest.mark.parametrize("path", CASES)
def test_the_samples_are_the_same(oracle, tmp_path, path):
    make, given = CASES[path]
    kinds = {bytes: "bytes", str: "str", int: "int", list: "json", Image.Image: "png"}
    columns = {name: kinds[type(value)] for name, value in make(0).items()}
    with streaming.MDSWriter(out=tmp_path / "data", columns=columns, size_limit=1000) as writer:
        for n in range(128):
            writer.write(make(n))
    (tmp_path / "EXTRA_REMOTE").mkdir()
    for n in range(128):
        (tmp_path / "EXTRA_REMOTE" / f"{n}.mp4").write_bytes(bytes([n]))
    save_tokenizer(tmp_path / "TOKENIZER")

    options = {"local": str(tmp_path / "data"), "batch_size": 2, "shuffle": True}
    options |= {k: str(tmp_path / v) if str(v).isupper() else v for k, v in given.items()}
    ours = plain(list(attrgetter(path)(streaming)(**options)))
    assert len(ours) == 128 and ours == plain(oracle.items(path, **options))

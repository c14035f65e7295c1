"""`Views`, and the recipe for DINO that uses it."""

import pickle
import re

import numpy as np
import pytest
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from doc_examples import ROOT
from documents import open_rank, write
from mds_streaming.transforms import (
    Decode,
    Normalize,
    RandomApply,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize,
    Views,
)
from pictures import opened, pixels, saved, scene, transformed, write_images

FILES = [saved(scene(50 + seed, 70, seed)) for seed in range(12)]
assert_equal = np.testing.assert_array_equal


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("views"), FILES)


def crop(side):
    return [RandomResizedCrop(side, report=True), RandomHorizontalFlip(report=True)]


@pytest.mark.parametrize("between", [[], [lambda image: image]], ids=["decoded", "of a function"])
def test_each_view_is_its_own_crop(between, folder):
    views = pickle.loads(pickle.dumps(Views(large=(2, crop(24)), small=(3, crop(8)))))
    samples = transformed(folder, [Decode(channels_last=True), *between, views], batch_size=4)
    for file, sample in zip(FILES, samples, strict=True):
        assert "image" not in sample
        for name, count, side in [("large", 2, 24), ("small", 3, 8)]:
            assert sample[name].shape == (count, side, side, 3)
            for at, box in enumerate(sample[f"{name}_box"].tolist()):
                view = functional.resized_crop(opened(file), *box, [side, side])
                is_flipped = sample[f"{name}_flipped"][at]
                assert_equal(sample[name][at], functional.hflip(view) if is_flipped else view)
        assert len(np.unique([*sample["large_box"], *sample["small_box"]], axis=0)) == 5


def test_another_group_changes_no_draws_and_each_has_its_type(folder):
    alone = transformed(folder, [Decode(), Views(small=(2, crop(8)))])
    views = Views(whole=(1, Normalize(0, 1)), small=(2, crop(8)))
    beside = transformed(folder, [Decode(), views], dtypes={"whole": "float16"})
    for file, one, other in zip(FILES, alone, beside, strict=True):
        assert_equal(one["small"], other["small"])
        assert_equal(other["whole"][0], (pixels(opened(file)) / np.float32(255)).astype("float16"))


def test_a_masks_views_match_its_images(tmp_path):
    grey = saved(scene(30, 40).convert("L"), "PNG")
    pairs = write(tmp_path, {"photo": "bytes", "mask": "bytes"}, [{"photo": grey, "mask": grey}])
    views = Views(small=(4, [RandomResizedCrop(9, interpolation="nearest")]))
    chain = [Decode(masks="mask"), views]
    (batch,) = open_rank(pairs, 1).batches(transforms={("photo", "mask"): chain})
    assert batch["small_mask"].shape == (1, 4, 9, 9)
    assert_equal(batch["small_mask"], batch["small_photo"][:, :, 0])


def test_a_function_gets_the_stacked_views(folder):
    views = Views(small=(3, crop(8)))
    plain = transformed(folder, [Decode(), views])
    last = transformed(folder, [Decode(), views, lambda stack: stack[2]])
    assert_equal([own["small"] for own in last], [own["small"][2] for own in plain])


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        ([Views(small=(20, RandomApply([Resize(8)])))], "differ in size"),
        ([Views(small=(2, crop(8))), Normalize(0, 1)], "within `Views`"),
        ([Views(small=(2, crop(8))), v2.ColorJitter(0.1)], "within `Views`"),
    ],
)
def test_what_cannot_work_is_refused(chain, message, folder):
    with pytest.raises(ValueError, match=message):
        transformed(folder, [Decode(), *chain])


def test_the_dino_recipe_resumes_exactly_on_other_ranks(folder):
    page = (ROOT / "docs/recipes/vision.md").read_text()
    code = re.search(r"## DINO.*?```python\n(.*?)\ndataset = ", page, re.DOTALL)[1]
    exec(code, recipe := {})

    def start(size, rank=0, ranks=1, state=None):
        dataset = open_rank(folder, size, rank, ranks, shuffle=True, num_canonical_nodes=2)
        batches = dataset.batches(transforms={"image": [Decode(), recipe["views"]]})
        if state:
            batches.load_state_dict(state)
        return batches

    def by_id(batches):
        return {
            int(number): [batch[name][at].tobytes() for name in ["first", "second", "small"]]
            for batch in batches
            for at, number in enumerate(batch["id"])
        }

    unbroken = start(4)
    steps = iter(unbroken)
    next(steps)
    state = unbroken.state_dict()
    rest = by_id(next(steps) for _ in range(2))
    assert len(rest) == 8
    assert by_id(start(2, 0, 2, state)) | by_id(start(2, 1, 2, state)) == rest

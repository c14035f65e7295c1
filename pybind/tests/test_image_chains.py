"""Chains of image transforms with functions and torchvision's transforms among them."""

import numpy as np
import pytest
import torch
import torchvision.transforms as v1
from PIL import Image, ImageOps
from torchvision.transforms import v2

from documents import open_rank
from mds_streaming import Stream, StreamingDataset
from mds_streaming.transforms import Decode, Normalize, RandomCrop, RandomResizedCrop, Resize
from pictures import opened, pixels, saved, scene, transformed, write_images

FILES = [saved(scene(*size, seed)) for seed, size in enumerate([(30, 40), (25, 17), (3, 9)])]
assert_equal = np.testing.assert_array_equal


@pytest.fixture
def folder(tmp_path):
    return write_images(tmp_path / "images", FILES)


def assert_chain_gives(folder, chain, oracle, channels_last=False):
    """`oracle` makes 3 x H x W of a Pillow image."""
    samples = transformed(folder, [Decode(channels_last=channels_last), *chain])
    for file, sample in zip(FILES, samples, strict=True):
        expected = np.asarray(oracle(opened(file)))
        expected = expected.transpose(1, 2, 0) if channels_last else expected
        assert_equal(sample["image"], expected, strict=True)


ON_PILLOW = [
    lambda it: it.ColorJitter((0.4, 0.4)),
    lambda it: it.Grayscale(),
    lambda it: it.RandomApply([it.RandomRotation((20, 20))], 1),
    lambda it: it.Compose([it.Compose([it.RandomEqualize(1)]), it.Lambda(ImageOps.invert)]),
    lambda it: torch.nn.Sequential(it.RandomVerticalFlip(1), it.Resize((7, 9))),
]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("version", [v1, v2])
@pytest.mark.parametrize("make", ON_PILLOW)
def test_torchvision_acts_on_a_pillow_image(make, version, channels_last, folder):
    step = make(version)

    def at_the_end(image):
        return np.atleast_3d(step(image)).transpose(2, 0, 1)

    def in_the_middle(image):
        return v1.ToTensor()(step(image).convert("RGB"))

    assert_chain_gives(folder, [step], at_the_end, channels_last)
    assert_chain_gives(folder, [step, Normalize(0, 1)], in_the_middle, channels_last)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("version", [v1, v2])
def test_after_normalize_torchvision_acts_on_a_tensor(version, channels_last, folder):
    step = version.Compose([version.Normalize((1, 2, 3), (4, 5, 6)), version.RandomVerticalFlip(1)])
    oracle = v1.Compose([v1.ToTensor(), step])
    assert_chain_gives(folder, [Normalize(0, 1), step], oracle, channels_last)


@pytest.mark.parametrize(
    "steps",
    [
        [v1.RandomInvert(1), v1.ToTensor(), v1.Normalize(0.5, 0.2)],
        [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.RandomInvert(1)],
        [v1.PILToTensor(), v1.ConvertImageDtype(torch.float16)],
    ],
)
def test_torchvisions_own_tensors_go_from_step_to_step(steps, folder):
    assert_chain_gives(folder, steps, v1.Compose(steps))
    assert_chain_gives(folder, [v1.Compose(steps)], v1.Compose(steps))


def test_a_transform_that_would_pass_over_a_pillow_image_gets_a_tensor(folder):
    step = v2.ToDtype(torch.float32, scale=True)
    oracle = v2.Compose([v2.ToImage(), step])
    assert_chain_gives(folder, [step], oracle)
    assert_chain_gives(folder, [v2.Compose([v2.Identity(), step])], oracle)


def test_plain_functions_get_arrays_wherever_they_stand(folder):
    def invert(image):
        assert type(image) is np.ndarray and image.shape[0] == 3
        return 255 - image

    flip = v2.RandomVerticalFlip(1)
    for chain in [
        [flip, invert],
        [v2.Compose([invert, flip])],
        [v1.Lambda(invert), flip],
        [lambda image: {"image": invert(image)}, flip],
    ]:
        assert_chain_gives(folder, chain, lambda image: 255 - pixels(flip(image)))


def test_to_pil_image_and_to_tensor_still_take_channels_last(folder):
    chain = [Decode(channels_last=True), v1.ToPILImage(), ImageOps.invert, v1.ToTensor()]
    for file, sample in zip(FILES, transformed(folder, chain), strict=True):
        assert_equal(sample["image"], v1.ToTensor()(ImageOps.invert(opened(file))))


@pytest.mark.parametrize("function", [Image.fromarray, np.copy])
def test_channels_last_survives_a_function_even_with_three_rows(function, folder):
    chain = [function, Resize((5, 7))]
    assert_chain_gives(folder, chain, lambda image: pixels(v1.Resize((5, 7))(image)), True)


def test_channels_last_survives_a_function_that_ends_a_streams_chain(tmp_path):
    folder = write_images(tmp_path / "images", FILES[:2])
    own = {"image": [Decode(channels_last=True), Image.fromarray]}
    dataset = StreamingDataset(streams=[Stream(local=folder, transforms=own)], batch_size=2)
    batch = next(dataset.batches(transforms={"image": Resize((5, 7))}))
    assert_equal(batch["image"], [v1.Resize((5, 7))(opened(file)) for file in FILES[:2]])


def test_chains_on_one_column_draw_apart_and_the_first_as_it_does_alone(tmp_path):
    folder = write_images(tmp_path / "images", FILES[:1] * 8)

    def views(**keys):
        transforms = {
            key: [Decode(output=name), RandomResizedCrop(8)] for name, key in keys.items()
        }
        return next(open_rank(folder, 8).batches(transforms=transforms))

    both = views(a="image", b=("image",))
    assert_equal(both["a"], views(a="image")["a"])
    assert not any(map(np.array_equal, both["a"], both["b"]))


@pytest.mark.parametrize("crop", [RandomCrop(8, 1, report=True), RandomResizedCrop(8, report=True)])
def test_a_report_has_the_stored_size_beside_that_before_the_crop(crop, folder):
    samples = transformed(folder, [Decode(), Resize((20, 21)), Resize((10, 12)), crop], 3)
    margins = 2 * isinstance(crop, RandomCrop)
    for file, sample in zip(FILES, samples, strict=True):
        assert tuple(sample["image_stored_size"]) == opened(file).size[::-1]
        assert tuple(sample["image_size"]) == (10 + margins, 12 + margins)

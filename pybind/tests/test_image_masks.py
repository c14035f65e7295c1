"""Masks, and resizing by `nearest` and `lanczos`, against torchvision on Pillow."""

import io

import numpy as np
import pytest
import torch
import torchvision.transforms as vision
import torchvision.transforms.functional as functional
from PIL import Image, ImageOps
from torchvision import tv_tensors
from torchvision.transforms import v2

from documents import open_rank, write
from mds_streaming import Stream, StreamingDataset
from mds_streaming.transforms import (
    Apply,
    CenterCrop,
    Decode,
    Normalize,
    PerStream,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize,
)
from pictures import opened, pixels, saved, scene, transformed, write_images

NEAREST = vision.InterpolationMode.NEAREST
SIZES = [(60, 80), (75, 33), (14, 18), (3, 4)] * 3
assert_equal = np.testing.assert_array_equal


def classes(size, below=256, dtype=np.uint8):
    return Image.fromarray(np.random.default_rng(0).integers(0, below, size, dtype))


def with_palette(mask, colors=256):
    # With few colours, so that none tells its index.
    mask.putpalette([index * 37 % 5 for index in range(3 * colors)])
    return mask


def pairs(folder, masks, encoding="bytes", sizes=SIZES):
    photos = [saved(scene(*size)) for size in sizes]
    samples = [{"photo": photo, "mask": mask} for photo, mask in zip(photos, masks, strict=True)]
    return write(folder / "pairs", {"photo": "bytes", "mask": encoding}, samples), photos


def samples_of(folder, chain, **options):
    batches = open_rank(folder, 1).batches(transforms={("photo", "mask"): chain}, **options)
    return [{name: values[0] for name, values in batch.items()} for batch in batches]


MASKS = {
    "grey": lambda size: saved(classes(size), "PNG"),
    "16 bits": lambda size: saved(classes(size, 1 << 16, np.uint16), "PNG"),
    "1 bit": lambda size: saved(classes(size).convert("1"), "PNG"),
    "small palette": lambda size: saved(with_palette(classes(size, 4), 4), "PNG"),
    "grey JPEG": lambda size: saved(classes(size)),
    **{
        f"{format} palette": lambda size, format=format: saved(with_palette(classes(size)), format)
        for format in ["PNG", "GIF", "BMP", "TIFF"]
    },
}


@pytest.mark.parametrize("kind", MASKS)
def test_a_mask_keeps_its_values_and_follows_its_image(kind, tmp_path):
    masks = [MASKS[kind](size) for size in SIZES]
    folder, photos = pairs(tmp_path, masks)
    chain = [
        Decode(masks=["mask"], channels_last=True),
        RandomResizedCrop((21, 30), report=True),
        RandomHorizontalFlip(report=True),
        Normalize(0, 1),
    ]
    for photo, mask, sample in zip(photos, masks, samples_of(folder, chain), strict=True):
        box = sample["photo_box"].tolist()
        photo = functional.resized_crop(opened(photo), *box, (21, 30))
        mask = functional.resized_crop(Image.open(io.BytesIO(mask)), *box, (21, 30), NEAREST)
        if sample["photo_flipped"]:
            photo, mask = functional.hflip(photo), functional.hflip(mask)
        assert_equal(sample["photo"], functional.to_tensor(photo).permute(1, 2, 0))
        assert_equal(sample["mask"], mask)
        assert sample["mask"].dtype == (np.uint16 if kind == "16 bits" else np.uint8)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("encoding", ["pil", "ndarray"])
def test_a_masks_margins_never_have_the_images_colour(mode, encoding, tmp_path):
    masks = [with_palette(classes(size)) for size in SIZES]
    stored = masks if encoding == "pil" else list(map(np.array, masks))
    folder, _ = pairs(tmp_path, stored, encoding)
    crop = RandomCrop(20, 3, True, (9, 8, 7), mode, report=True)
    chain = [Decode(masks="mask"), crop, Resize(31, "bicubic"), CenterCrop((25, 36))]
    theirs = vision.RandomCrop(20, 3, True, 0, mode)
    rest = vision.Compose([vision.Resize(31, NEAREST), vision.CenterCrop((25, 36))])
    samples = samples_of(folder, chain, dtypes={"mask": "int64"})
    for mask, sample in zip(masks, samples, strict=True):
        theirs.get_params = lambda *_, sample=sample: sample["mask_box"].tolist()
        assert_equal(sample["mask"], np.array(rest(theirs(mask)), np.int64), strict=True)


def test_a_mask_is_turned_as_its_exif_says(tmp_path):
    files = []
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        files.append(saved(classes((5, 7)), "PNG", exif=exif))
    decode = Decode(masks="image", apply_exif_orientation=True)
    samples = transformed(write_images(tmp_path / "masks", files), decode)
    for file, sample in zip(files, samples, strict=True):
        assert_equal(sample["image"], ImageOps.exif_transpose(Image.open(io.BytesIO(file))))


@pytest.mark.parametrize(
    ("mask", "name", "cause"),
    [
        (scene(8, 8), "mask", "has colours"),
        (classes((8, 9)), "mask", "must be of one size"),
        (classes((8, 8)), "msak", '`masks` has "msak"'),
    ],
)
def test_what_can_be_no_mask_is_refused(mask, name, cause, tmp_path):
    folder, _ = pairs(tmp_path, [saved(mask, "PNG")], sizes=[(8, 8)])
    with pytest.raises(ValueError, match=cause):
        samples_of(folder, Decode(masks=[name]))


def test_a_mask_stays_one_through_functions_and_new_names(tmp_path):
    masks = [classes(size) for size in SIZES]
    folder, _ = pairs(tmp_path, [saved(mask, "PNG") for mask in masks])
    chain = [
        Decode(masks=["mask"], output=["x", "y"]),
        lambda photo, mask: (photo, Image.fromarray(mask)),
        PerStream([Resize((9, 11))]),
        Apply(lambda photo, mask: (photo, torch.from_numpy(mask).long() - 1), output=["a", "b"]),
        Normalize(0, 1),
    ]
    for mask, sample in zip(masks, samples_of(folder, chain), strict=True):
        expected = np.array(mask.resize((11, 9), Image.NEAREST), np.int64) - 1
        assert_equal(sample["b"], expected, strict=True)


@pytest.mark.parametrize("workers", [0, 1])
def test_torchvision_gets_an_image_and_its_mask(workers, tmp_path):
    masks = [classes(size) for size in SIZES]
    folder, photos = pairs(tmp_path, [saved(mask, "PNG") for mask in masks])
    both = v2.Compose([v2.RandomRotation((30, 30), Image.BILINEAR), v2.RandomInvert(1)])
    alone, last = vision.ColorJitter((0.5, 0.5)), v2.RandomVerticalFlip(1)
    chain = [Decode(masks=["mask"]), both, alone, Resize((9, 11)), Normalize(0, 1), last]
    samples = samples_of(folder, chain, workers=workers)
    for photo, mask, sample in zip(photos, masks, samples, strict=True):
        photo, mask = both(opened(photo), tv_tensors.Mask(np.array(mask)))
        photo = functional.to_tensor(functional.resize(alone(photo), (9, 11)))
        assert_equal(sample["photo"], last(photo))
        mask = Image.fromarray(mask.numpy()).resize((11, 9), Image.NEAREST)
        assert_equal(sample["mask"], np.array(last(mask)), strict=True)


def test_v2_does_both_of_two_images_and_v1_says_that_it_cannot(tmp_path):
    folder, photos = pairs(tmp_path, [saved(scene(*size)) for size in SIZES])
    samples = samples_of(folder, [Decode(), Normalize(0, 1), v2.RandomVerticalFlip(1)])
    for photo, sample in zip(photos, samples, strict=True):
        assert_equal(sample["mask"], functional.to_tensor(functional.vflip(opened(photo))))
    folder, _ = pairs(tmp_path / "masks", [saved(classes(size), "PNG") for size in SIZES])
    with pytest.raises(TypeError, match=r"take it from `torchvision\.transforms\.v2`"):
        samples_of(folder, [Decode(masks="mask"), vision.RandomVerticalFlip()], on_error="skip")


@pytest.mark.parametrize("interpolation", ["nearest", "nearest-exact", "lanczos"])
@pytest.mark.parametrize("size", [(21, 30), (97, 7), (120, 160)])
def test_nearest_and_lanczos_are_pillows(size, interpolation, tmp_path):
    files = [saved(scene(*size)) for size in SIZES]
    mode = vision.InterpolationMode(interpolation)
    chain = [Decode(), RandomResizedCrop(size, interpolation=mode, report=True)]
    samples = transformed(write_images(tmp_path / "images", files), chain)
    for file, sample in zip(files, samples, strict=True):
        expected = functional.resized_crop(opened(file), *sample["image_box"].tolist(), size, mode)
        assert_equal(sample["image"], pixels(expected))


@pytest.mark.parametrize(
    "remap",
    [
        lambda mask: mask + 10,
        lambda mask: np.stack([mask == at for at in range(3)]),
        Image.fromarray,
    ],
    ids=["classes", "three planes", "Pillow"],
)
@pytest.mark.parametrize("split", [1, 2], ids=["before the function", "after it"])
def test_a_mask_of_a_streams_chain_stays_one_in_the_next(remap, split, tmp_path):
    classes = np.random.default_rng(0).integers(0, 4, (30, 40), np.uint8)
    sample = {"photo": saved(scene(30, 40)), "mask": saved(Image.fromarray(classes), "PNG")}
    folder = write(tmp_path, {"photo": "bytes", "mask": "bytes"}, [sample])
    key = ("photo", "mask")
    chain = [Decode(masks="mask"), lambda photo, mask: (photo, remap(mask))]
    chain += [Resize((12, 17)), Normalize(0.5, 0.5)]

    def batch(own, shared):
        dataset = StreamingDataset(streams=[Stream(local=folder, transforms=own)], batch_size=1)
        return next(dataset.batches(transforms={key: shared}))

    whole, parted = batch(None, chain), batch({key: chain[:split]}, chain[split:])
    assert parted["mask"].dtype == np.uint8 and parted["mask"].shape[-2:] == (12, 17)
    np.testing.assert_equal(parted, whole)

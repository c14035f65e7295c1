"""`AspectCrop`, beside torchvision's resize and crop on Pillow."""

import math

import numpy as np
import pytest
from PIL import Image
from torchvision.transforms import InterpolationMode
from torchvision.transforms import functional as F

from documents import open_rank, write
from mds_streaming import Bucket
from mds_streaming.transforms import AspectCrop, Decode
from pictures import opened, pixels, saved, scene, transformed, write_images

SIZES = [(32, 32), (24, 40), (40, 24), (17, 64)]
STORED = [(90, 90), (61, 100), (100, 61), (77, 80), (9, 200), (200, 9), (24, 40), (13, 11), (1, 1)]


def nearest(height, width):
    return min(SIZES, key=lambda size: abs(math.log(size[0] * width / (size[1] * height))))


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("random", [False, True])
def test_pixels_and_reports_are_torchvisions(tmp_path, interpolation, random):
    files = [saved(scene(*size), format) for size in STORED for format in ["JPEG", "PNG"]]
    crop = AspectCrop(SIZES, interpolation, random=random, report=True)
    samples = transformed(write_images(tmp_path, files), [Decode(), crop])
    is_central = []
    for file, sample in zip(files, samples, strict=True):
        image, covering = opened(file), sample["image_size"].tolist()
        size = nearest(image.height, image.width)
        scale = max(size[0] / image.height, size[1] / image.width)
        assert covering == [int(side * scale + 1e-9) for side in [image.height, image.width]]
        assert sample["image_stored_size"].tolist() == [image.height, image.width]
        resized = F.resize(image, covering, InterpolationMode(interpolation))
        np.testing.assert_equal(sample["image"], pixels(F.crop(resized, *sample["image_box"])))
        is_central.append(np.array_equal(sample["image"], pixels(F.center_crop(resized, size))))
    assert all(is_central) != random


def test_a_mask_follows_its_image_through_a_bucket(tmp_path):
    photos = [scene(*size) for size in STORED]
    masks = [photo.convert("L").point(lambda grey: grey // 64) for photo in photos]
    samples = (
        {"id": at, "photo": saved(photos[at], "PNG"), "mask": saved(masks[at], "PNG")}
        for at in range(len(photos))
    )
    folder = write(tmp_path, {"id": "int", "photo": "bytes", "mask": "bytes"}, samples, "1mb")
    chain = [Decode(masks="mask"), AspectCrop(SIZES, "lanczos", random=True, report=True)]
    options = {"transforms": {("photo", "mask"): chain}, "bucket": Bucket(9, by="photo")}
    batches = list(open_rank(folder, 2).batches(**options))
    assert sorted(id for batch in batches for id in batch["id"]) == list(range(len(photos)))
    for batch in batches:
        for at, id in enumerate(batch["id"]):
            resized = masks[id].resize(batch["photo_size"][at][::-1].tolist(), Image.NEAREST)
            expected = np.asarray(F.crop(resized, *batch["photo_box"][at]))
            np.testing.assert_equal(batch["mask"][at], expected)


def test_of_sizes_with_one_ratio_the_nearest_is_taken(tmp_path):
    folder = write_images(tmp_path, [saved(scene(side, side)) for side in [20, 70]])
    samples = transformed(folder, [Decode(), AspectCrop([(16, 16), (64, 64)])])
    assert [sample["image"].shape[1] for sample in samples] == [16, 64]


@pytest.mark.parametrize("sizes", [[], (512, 512), [(0, 4)]])
def test_other_sizes_are_refused(sizes):
    with pytest.raises(ValueError, match="size"):
        AspectCrop(sizes)


@pytest.mark.parametrize("count", [False, True])
def test_a_damaged_image_gives_way_to_one_of_its_shape(tmp_path, count):
    files = [saved(scene(*[(90, 90), (61, 100)][at % 2], at)) for at in range(20)]
    files.append(saved(scene(200, 90)))
    for at in [5, 20]:
        files[at] = files[at][: len(files[at]) // 2]
    dataset = open_rank(write_images(tmp_path, files), 4)
    options = {"transforms": {"image": [Decode(), AspectCrop(SIZES)]}, "count": count}
    batches = list(dataset.batches(**options, bucket=Bucket(9, by="image"), on_error="skip"))
    ids = [id for batch in batches for id in batch["id"]]
    assert len(ids) == 21 and set(ids) == set(range(20)) - {5}
    assert dataset.stats()["skipped_samples"] == 2

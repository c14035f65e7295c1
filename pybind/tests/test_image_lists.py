"""Lists of images, each with its own draws."""

import numpy as np
import pytest
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms.v2 import functional

from documents import open_rank, write
from mds_streaming import Pack, Pad, StreamingDataLoader
from mds_streaming.transforms import (
    Decode,
    Normalize,
    RandomApply,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize,
    Views,
)
from pictures import opened, pixels, saved, scene

COUNTS = [2, 0, 3, 1, 0, 0, 0, 0]
ALBUMS = [
    [opened(saved(scene(30 + 3 * at, 40 + number, 9 * number + at))) for at in range(count)]
    for number, count in enumerate(COUNTS)
]
IMAGES = [image for album in ALBUMS for image in album]
assert_equal = np.testing.assert_array_equal


def write_albums(folder, encoding):
    samples = [
        {"images": album, "input_ids": np.arange(1, 4 + at)} for at, album in enumerate(ALBUMS)
    ]
    return write(folder, {"images": encoding, "input_ids": "ndarray:int64"}, samples, "1mb")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_albums(tmp_path_factory.mktemp("albums"), "list[png]")


def batches(folder, chain, flat=("images",), **options):
    options = {"transforms": {"images": chain}, "columns": [], "flat": flat, **options}
    return list(open_rank(folder, 4).batches(**options))


def same(images):
    assert type(images) is list
    return images


def as_files(images):
    return [saved(image, "PNG") for image in images]


@pytest.mark.parametrize(
    ("before", "workers"),
    [
        ([Decode()], 0),
        ([Decode(), same], 0),
        ([Decode(), same], 1),
        ([same], 0),
        ([as_files, Decode()], 0),
        ([as_files, Decode()], 1),
    ],
)
def test_each_image_is_its_own_crop(before, workers, folder):
    chain = [*before, RandomResizedCrop(16, report=True)]
    flat = ["images", "images_box", "images_size"]
    flat += ["images_stored_size"] * isinstance(before[-1], Decode)
    first, empty = batches(folder, chain, flat, workers=workers)
    assert first["images_offsets"].tolist() == [0, 2, 2, 5, 6]
    for image, got, box in zip(IMAGES, first["images"], first["images_box"].tolist(), strict=True):
        assert_equal(got, pixels(functional.resized_crop(image, *box, [16, 16])))
    assert empty["images"].shape == (0, 3, 16, 16) and empty["images_box"].shape == (0, 4)


def test_equal_images_get_other_draws(tmp_path):
    folder = write(tmp_path, {"images": "list[pil]"}, [{"images": [IMAGES[0]] * 40}], "1mb")
    chain = [Decode(), RandomApply([RandomHorizontalFlip(1)], report=True)]
    (batch,) = open_rank(folder, 1).batches(transforms={"images": chain})
    assert 5 < batch["images_applied"].sum() < 35
    for got, is_flipped in zip(batch["images"][0], batch["images_applied"][0], strict=True):
        assert_equal(got, pixels(IMAGES[0])[..., :: -1 if is_flipped else 1])


def test_lists_are_padded_and_cast(folder):
    chain = [Decode(channels_last=True), Resize((8, 6)), Normalize(0, 1)]
    first, empty = batches(folder, chain, (), pad={"images": Pad(mask="real")})
    assert first["real"].sum(1).tolist() == COUNTS[:4]
    expected = [np.asarray(functional.resize(image, [8, 6])) / np.float32(255) for image in IMAGES]
    assert_equal(first["images"][first["real"] == 1], expected)
    assert (empty["images"].shape, empty["images"].dtype) == ((4, 0, 8, 6, 3), np.float32)


def test_packing_keeps_each_documents_images(folder):
    transforms = {"images": [Decode(), Resize((8, 6))]}
    pack = Pack(64, method="best_fit", lanes=1)
    dataset = open_rank(folder, 1, with_ids=True)
    (batch,) = dataset.batches(transforms=transforms, pack=pack)
    ids = [at for at in dict.fromkeys(batch["sample_id"][0].tolist()) if at >= 0]
    assert np.diff(batch["images_offsets"]).tolist() == [COUNTS[at] for at in ids]
    expected = [pixels(functional.resize(image, [8, 6])) for at in ids for image in ALBUMS[at]]
    assert_equal(batch["images"], expected)


def test_a_collate_function_gets_images_of_any_sizes(folder):
    loader = StreamingDataLoader(
        open_rank(folder, 4), batch_size=4, transforms={"images": Decode()}, collate_fn=list
    )
    got = [image for batch in loader for sample in batch for image in sample["images"]]
    for own, image in zip(got, IMAGES, strict=True):
        assert_equal(own, pixels(image))


def test_torchvision_does_each_image(folder):
    first, _ = batches(folder, [Decode(), v1.Resize((8, 6))])
    assert_equal(first["images"], [pixels(functional.resize(image, [8, 6])) for image in IMAGES])


def test_each_image_has_its_views(folder):
    first, empty = batches(folder, [Decode(), Views(small=(2, Resize((8, 6))))], ["small"])
    assert_equal(first["small"], [[pixels(functional.resize(own, [8, 6]))] * 2 for own in IMAGES])
    assert empty["small"].shape == (0, 2, 3, 8, 6)


def test_masks_follow_their_own_images(tmp_path):
    greys = [image.convert("L") for image in ALBUMS[2]]
    columns = {"photos": "list[png]", "masks": "list[png]", "one": "png"}
    samples = [{"photos": greys, "masks": own, "one": greys[0]} for own in [greys, greys[:2]]]
    folder = write(tmp_path, columns, samples, "1mb")
    crop = RandomResizedCrop(9, interpolation="nearest")
    pairs = {("photos", "masks"): [Decode(masks="masks"), crop]}
    steps = iter(open_rank(folder, 1).batches(transforms=pairs, columns=[]))
    batch = next(steps)
    assert batch["masks"].shape == (1, 3, 9, 9)
    assert_equal(batch["masks"], batch["photos"][:, :, 0])
    with pytest.raises(ValueError, match=r'"photos" has 3 images and "masks" has 2'):
        next(steps)
    with pytest.raises(ValueError, match="its own key"):
        list(open_rank(folder, 1).batches(transforms={("photos", "one"): Decode()}))


@pytest.mark.parametrize(
    ("chain", "flat", "message"),
    [
        ([Decode()], ["images"], "sample id 0.*resize or crop them"),
        ([Decode(), Resize((8, 6))], [], "`pad` or `flat`"),
        ([lambda _: [Image.new("L", (4, 4))], Decode()], [], "holds an object"),
    ],
)
def test_what_makes_no_array_is_refused(chain, flat, message, folder):
    with pytest.raises(ValueError, match=message):
        batches(folder, chain, flat)

"""The image transforms, against torchvision on Pillow."""

import pickle
import struct
import time

import numpy as np
import pytest
import torch
import torchvision.transforms as vision
import torchvision.transforms.functional as functional
from PIL import Image, ImageOps
from torchvision.transforms import v2

from documents import open_rank
from mds_streaming import Stream, StreamingDataLoader, StreamingDataset, transforms
from mds_streaming.transforms import (
    CenterCrop,
    Decode,
    Normalize,
    PerStream,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize,
)
from pictures import (
    KINDS,
    as_rgb,
    opened,
    pixels,
    png_of,
    saved,
    scene,
    transformed,
    with_alpha,
    write_images,
)

SIZES = [
    (75, 100),
    (100, 75),
    (64, 64),
    (17, 131),
    (150, 9),
    (33, 47),
    (1, 1),
    (3, 4),
    (2, 5),
    (9, 6),
]
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
assert_equal = np.testing.assert_array_equal


@pytest.fixture
def files():
    return [saved(scene(*size, seed), quality=90) for seed, size in enumerate(SIZES)]


@pytest.fixture
def folder(tmp_path, files):
    return write_images(tmp_path / "images", files)


def augmented_by_torchvision(file, sample, size, interpolation=vision.InterpolationMode.BILINEAR):
    image = opened(file)
    assert sample["image_size"].tolist() == [image.height, image.width]
    image = functional.resized_crop(image, *sample["image_box"].tolist(), size, interpolation)
    return functional.hflip(image) if sample["image_flipped"] else image


def augmentation(size, **options):
    crop = RandomResizedCrop(size, report=True, **options)
    return [Decode(), crop, RandomHorizontalFlip(report=True)]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_file_has_pillows_pixels_whole_and_cropped(kind, tmp_path):
    files = [KINDS[kind](scene(*size, seed)) for seed, size in enumerate(SIZES)] * 3
    folder = write_images(tmp_path / "images", files)
    for file, sample in zip(files, transformed(folder, Decode()), strict=True):
        assert_equal(sample["image"], pixels(opened(file)))
    for file, sample in zip(files, transformed(folder, augmentation((24, 40)), 7), strict=True):
        assert_equal(sample["image"], pixels(augmented_by_torchvision(file, sample, (24, 40))))


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(224, 224), (31, 97), (300, 5)])
def test_photographs_of_imagenets_size_are_resampled_as_by_pillow(size, interpolation, tmp_path):
    files = [saved(scene(375, 500)), saved(scene(500, 333), quality=95, subsampling=0)] * 20
    mode = vision.InterpolationMode(interpolation)
    chain = augmentation(size, interpolation=mode)
    samples = transformed(write_images(tmp_path / "images", files), chain, 16)
    for file, sample in zip(files, samples, strict=True):
        assert_equal(sample["image"], pixels(augmented_by_torchvision(file, sample, size, mode)))
    assert {sample["image_flipped"] for sample in samples} == {0, 1}


@pytest.mark.parametrize(
    "recipe",
    [
        lambda it: [it.Resize(40), it.CenterCrop(32)],
        lambda it: [it.Resize([40], Image.BICUBIC), it.CenterCrop((33, 40))],
        lambda it: [it.Resize(20, max_size=45)],
        lambda it: [it.Resize((64, 13))],
        lambda it: [it.CenterCrop((70, 50))],
        lambda it: [it.RandomHorizontalFlip(1), it.CenterCrop(8), it.Resize(21)],
        lambda it: [it.Resize(50), it.RandomHorizontalFlip(0), it.Resize((9, 70))],
    ],
)
def test_a_recipe_without_chance_is_torchvisions(recipe, folder, files):
    theirs = vision.Compose(recipe(vision))
    for file, sample in zip(
        files, transformed(folder, [Decode(), *recipe(transforms)]), strict=True
    ):
        assert_equal(sample["image"], pixels(theirs(opened(file))))


def test_resizing_by_the_longer_side(folder, files):
    theirs = v2.Resize(None, max_size=50)
    for file, sample in zip(
        files, transformed(folder, [Decode(), Resize(None, max_size=50)]), strict=True
    ):
        assert_equal(sample["image"], pixels(theirs(opened(file))))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("padding", [None, 4, (1, 7), (1, 2, 3, 4)])
def test_a_random_crop_pads_as_torchvisions(padding, mode, folder, files):
    arguments = ((20, 30), padding, True, (1, 2, 3) if mode == "constant" else 0, mode)
    theirs = vision.RandomCrop(*arguments)
    for file, sample in zip(
        files, transformed(folder, [Decode(), RandomCrop(*arguments, report=True)], 4), strict=True
    ):
        theirs.get_params = lambda *_, sample=sample: sample["image_box"].tolist()
        assert_equal(sample["image"], pixels(theirs(opened(file))))


def distance(ours, theirs):
    """Kolmogorov and Smirnov's, for two samples of one size."""
    values = np.union1d(ours, theirs)
    below = [np.searchsorted(np.sort(sample), values, "right") for sample in (ours, theirs)]
    return np.abs(below[0] - below[1]).max() / len(ours)


@pytest.mark.parametrize("size", [(30, 40), (8, 90), (50, 7)])
def test_random_boxes_have_torchvisions_distribution(size, tmp_path):
    image = scene(*size)
    folder = write_images(tmp_path / "images", [saved(image)] * 4000)
    torch.manual_seed(0)
    for transform, draw in [
        (
            RandomResizedCrop(2, report=True),
            lambda: vision.RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)),
        ),
        (RandomCrop(5, report=True), lambda: vision.RandomCrop.get_params(image, (5, 5))),
    ]:
        samples = transformed(
            folder, [Decode(), transform, RandomHorizontalFlip(0.3, report=True)], 500
        )
        ours = np.array([sample["image_box"] for sample in samples])
        theirs = np.array([draw() for _ in samples])
        for axis in range(4):
            assert distance(ours[:, axis], theirs[:, axis]) < 0.045
        assert distance(ours[:, 2] * ours[:, 3], theirs[:, 2] * theirs[:, 3]) < 0.045
        assert np.mean([sample["image_flipped"] for sample in samples]) == pytest.approx(
            0.3, abs=0.03
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("channels_last", [False, True])
def test_normalized_numbers_are_torchs_to_the_bit(dtype, channels_last, folder, files):
    chain = [Decode(channels_last=channels_last), Resize((20, 30)), Normalize(MEAN, STD)]
    theirs = vision.Compose(
        [vision.Resize((20, 30)), vision.ToTensor(), vision.Normalize(MEAN, STD)]
    )
    options = {} if dtype == torch.float32 else {"dtypes": {"image": dtype}}
    for file, sample in zip(
        files, transformed(folder, chain, 4, tensors="torch", **options), strict=True
    ):
        expected = theirs(opened(file)).to(dtype)
        assert sample["image"].dtype == dtype
        assert torch.equal(
            sample["image"], expected.permute(1, 2, 0) if channels_last else expected
        )


def test_any_array_can_be_bfloat16_but_not_in_numpy(folder):
    samples = transformed(folder, Decode(), dtypes={"id": "bfloat16"}, tensors="torch")
    assert torch.equal(
        torch.stack([sample["id"] for sample in samples]), torch.arange(10).bfloat16()
    )
    with pytest.raises(ValueError, match="numpy has no bfloat16"):
        transformed(folder, Decode(), dtypes={"id": "bfloat16"})


@pytest.mark.parametrize("encoding", ["jpeg", "png", "pil"])
def test_columns_of_pillows_images_are_decoded_as_they_would_be_read(encoding, tmp_path):
    modes = {"jpeg": "RGB L CMYK", "png": "RGB RGBA P 1", "pil": "RGB L LA RGBA RGBX CMYK 1"}
    images = [with_alpha(scene(21, 35)).convert(mode) for mode in modes[encoding].split()]
    if encoding == "pil":
        images.append(Image.fromarray(np.arange(0, 60000, 100, np.uint16).reshape(20, 30)))
    folder = write_images(tmp_path / "images", images, encoding)
    for stored, sample in zip(open_rank(folder), transformed(folder, Decode()), strict=True):
        assert_equal(sample["image"], pixels(as_rgb(stored["image"])))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_exif_turns_an_image_only_if_asked(format, tmp_path):
    files = []
    for orientation in range(10):
        exif = Image.Exif()
        exif[0x0112] = orientation
        files.append(saved(scene(21, 35), format, exif=exif))
    folder = write_images(tmp_path / "images", files)
    turned = transformed(folder, Decode(apply_exif_orientation=True))
    for file, plain, upright in zip(files, transformed(folder, Decode()), turned, strict=True):
        assert_equal(plain["image"], pixels(opened(file)))
        assert_equal(upright["image"], pixels(ImageOps.exif_transpose(opened(file))))


def claiming(height, width):
    file = bytearray(saved(scene(8, 8)))
    frame = file.index(b"\xff\xc0")
    file[frame + 5 : frame + 9] = struct.pack(">HH", height, width)
    return bytes(file)


DAMAGED = {
    "ends before": saved(scene(40, 40))[:-200],
    "JPEG can't be decoded": saved(scene(40, 40), progressive=True)[:-200],
    "compressed data is damaged": claiming(400, 400),
    "out of order": saved(scene(40, 40), restart_marker_blocks=1).replace(b"\xff\xd1", b"\xff\xd4"),
    "PNG can't be decoded": saved(scene(40, 40), "PNG")[:-200],
    "WebP can't be decoded": saved(scene(40, 40), "WEBP")[:-200],
    'begin with "P6': saved(scene(8, 8), "PPM"),
    "its 0 bytes": b"",
    "height 65000 and width 65000 is over the limit": claiming(65000, 65000),
    "width 2000000000 is over the limit": png_of(2 * 10**9, 2 * 10**9, 8, 2, []),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_a_damaged_image_is_named_or_skipped(cause, tmp_path, files):
    folder = write_images(tmp_path / "images", [files[0], DAMAGED[cause], files[1]])
    chain = [Decode(), Resize((8, 8))]
    with pytest.raises(ValueError, match=f"sample id 1, .*shard.00000.mds.*{cause}"):
        transformed(folder, chain, 3)
    samples = transformed(folder, chain, 3, on_error="skip")
    assert [sample["id"] for sample in samples] == [0, 2, 2]
    assert_equal(samples[1]["image"], samples[2]["image"])


@pytest.mark.parametrize(
    ("chain", "cause"),
    [
        (lambda: Decode(max_pixels=7499), "over the limit `max_pixels`, 7499"),
        (lambda: [Decode(max_pixels=9000), Resize(200)], "over the limit `max_pixels`, 9000"),
        (lambda: Decode(), "resize or crop the images to one size"),
        (lambda: Resize(8), "needs an image from `Decode`"),
        (lambda: [lambda _: "text", Decode()], "`Decode` takes bytes"),
        (lambda: [Decode(), Normalize(0, 1), Resize(8)], "must be the last"),
        (lambda: [Decode(), RandomCrop(70)], "too small for a crop"),
        (lambda: Resize(0), "is empty"),
        (lambda: Resize(-1), "size"),
        (lambda: Resize(8, Image.BOX), 'bicubic or lanczos, but is "box"'),
        (lambda: Resize(8, max_size=8), "`max_size` must be above"),
        (lambda: CenterCrop((1, 2, 3)), "`size` must have 1 or 2 numbers"),
        (lambda: RandomResizedCrop(8, scale=(1, 0.5)), "the smaller first"),
        (lambda: RandomHorizontalFlip(2), "from 0 to 1"),
        (lambda: Normalize(0.5, 0), "`std` not 0"),
    ],
)
def test_a_mistake_is_explained(chain, cause, folder):
    with pytest.raises(ValueError, match=cause):
        transformed(folder, chain(), 4)


def test_a_palette_that_was_not_stored_is_not_made_up(tmp_path):
    folder = write_images(tmp_path / "images", [scene(8, 8).quantize(4)], "pil")
    with pytest.raises(ValueError, match="didn't store this image's palette"):
        transformed(folder, Decode())


def test_functions_go_between_the_steps(folder, files):
    def invert(image):
        assert image.shape == (3, 12, 12)
        return 255 - torch.from_numpy(image)

    chain = [*augmentation(12), invert, Normalize(0, 1)]
    for file, sample in zip(files, transformed(folder, chain, 4), strict=True):
        inverted = ImageOps.invert(augmented_by_torchvision(file, sample, (12, 12)))
        assert_equal(sample["image"], functional.to_tensor(inverted))
    for file, sample in zip(files, transformed(folder, [opened, Resize((5, 7))], 4), strict=True):
        assert_equal(sample["image"], pixels(functional.resize(opened(file), (5, 7))))


def test_each_stream_gets_its_own_size(tmp_path, files):
    sizes = [(16, 32), (32, 16), (24, 24)]
    streams = [Stream(local=write_images(tmp_path / str(size), files[:8])) for size in sizes]
    dataset = StreamingDataset(
        streams=streams, batch_size=4, batching_method="per_stream", shuffle=True
    )
    crops = pickle.loads(pickle.dumps(PerStream(Resize(size) for size in sizes)))
    batches = list(dataset.batches(transforms={"image": [Decode(), crops]}))
    assert sorted(batch["image"].shape[2:] for batch in batches) == sorted(sizes * 2)
    for batch in batches:
        expected = functional.resize(opened(files[batch["id"][0]]), batch["image"].shape[2:])
        assert_equal(batch["image"][0], pixels(expected))
    with pytest.raises(ValueError, match="has 2 transforms, but there are 3 streams"):
        list(dataset.batches(transforms={"image": [Decode(), PerStream([Resize((4, 4))] * 2)]}))


def test_augmentation_resumes_exactly_from_any_step_on_other_ranks(tmp_path, files):
    folder = write_images(tmp_path / "images", files * 2)

    def run(ranks, state=None):
        for rank in range(ranks):
            dataset = open_rank(
                folder, 4 // ranks, rank, ranks, shuffle=True, num_canonical_nodes=1
            )
            if state:
                dataset.load_state_dict(state)
            yield dataset.batches(transforms={"image": augmentation(8)}, steps=12, threads=1 + rank)

    def content(*batches):
        return sorted(image.tobytes() for batch in batches for image in batch["image"])

    (unbroken,) = run(1)
    steps = [(content(batch), unbroken.state_dict()) for batch in unbroken]
    images = [images for images, _ in steps]
    assert images[:5] != images[5:10]
    for step, (_, state) in enumerate(steps[:-1]):
        assert [content(*batches) for batches in zip(*run(2, state), strict=True)] == images[
            step + 1 :
        ]


def test_a_classifier_has_the_same_losses_from_both_pipelines(tmp_path):
    files = [saved(scene(60, 80, seed % 4), quality=60 + seed) for seed in range(32)]
    dataset = open_rank(write_images(tmp_path / "images", files), 8, shuffle=True)
    chain = [*augmentation(32), Normalize(MEAN, STD)]
    batches = list(
        StreamingDataLoader(dataset, batch_size=8, transforms={"image": chain}, steps=30)
    )
    finish = vision.Compose([vision.ToTensor(), vision.Normalize(MEAN, STD)])

    def by_torchvision(batch):
        samples = [{name: values[at] for name, values in batch.items()} for at in range(8)]
        return torch.stack(
            [
                finish(augmented_by_torchvision(files[sample["id"]], sample, (32, 32)))
                for sample in samples
            ]
        )

    def losses(images_of):
        torch.manual_seed(0)
        layers = [
            torch.nn.Conv2d(3, 8, 5, 3),
            torch.nn.ReLU(),
            torch.nn.Flatten(),
            torch.nn.Linear(800, 4),
        ]
        model = torch.nn.Sequential(*layers)
        optimizer = torch.optim.Adam(model.parameters(), 3e-3)
        for batch in batches:
            loss = torch.nn.functional.cross_entropy(model(images_of(batch)), batch["id"] % 4)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()

    ours = list(losses(lambda batch: batch["image"]))
    assert ours == list(losses(by_torchvision))
    assert sum(ours[-5:]) < 0.7 * sum(ours[:5])


def test_stats_blame_decoding_only_when_it_is_the_cause(tmp_path):
    large = write_images(tmp_path / "large", [saved(scene(600, 800))] * 48)
    tiny = write_images(tmp_path / "tiny", [saved(scene(16, 16))] * 48)

    def share_of_wait(folder, *more_steps):
        dataset = open_rank(folder, 8)
        list(dataset.batches(transforms={"image": [Decode(), Resize((8, 8)), *more_steps]}))
        stats = dataset.stats()
        assert 0 < stats["decode_seconds"] <= stats["transform_seconds"]
        return stats["wait_decode_seconds"] / stats["batch_wait_seconds"]

    assert share_of_wait(large) > 0.5
    assert share_of_wait(tiny, lambda image: time.sleep(0.05) or image) < 0.5

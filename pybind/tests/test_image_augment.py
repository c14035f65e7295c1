"""The augmentations' pixels and draws, against torchvision's v2 on Pillow."""

import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from documents import open_rank, write
from mds_streaming import transforms as ours
from mds_streaming.transforms import Decode, Normalize
from pictures import pixels, saved, scene, transformed, write_images

SIZES = [(40, 70), (33, 33), (67, 21), (1, 1), (2, 9), (9, 2), (3, 3)]
OPERATIONS = list(v2.RandAugment._AUGMENTATION_SPACE)
MOVING = OPERATIONS[1:6]
DRAWS = 1500
assert_equal = np.testing.assert_array_equal


def stored(folder, images):
    return write_images(folder, [saved(image, "PNG", compress_level=0) for image in images]), images


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    images = [scene(*size, seed) for seed in range(16) for size in SIZES]
    # Half are dull, or `AutoContrast` would have nothing to stretch.
    images[::2] = [image.point(lambda byte: 40 + byte // 2) for image in images[::2]]
    return stored(tmp_path_factory.mktemp("scenes"), images)


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """Gives what some transforms make of one image, many times over."""
    folder, _ = stored(tmp_path_factory.mktemp("draws"), [scene(12, 20)] * DRAWS)
    dataset = open_rank(folder, DRAWS)
    return lambda *chain: next(iter(dataset.batches(transforms={"image": [Decode(), *chain]})))


def results(scenes, *chain, **options):
    folder, images = scenes
    return zip(images, transformed(folder, [Decode(), *chain], **options), strict=True)


def assert_alike(own, theirs):
    """The test of Kolmogorov and Smirnov, which chance fails once in 100,000 times."""
    own, theirs = np.sort(own), np.sort(theirs)
    places = np.concatenate([own, theirs])
    shares = [np.searchsorted(one, places, "right") / len(one) for one in (own, theirs)]
    assert np.abs(shares[0] - shares[1]).max() < 2.5 * (1 / len(own) + 1 / len(theirs)) ** 0.5


@pytest.mark.parametrize(
    "spreads", [(0.4, 0.4, 0.2, 0.1), (2, (0, 3), 1.5, 0.5), (None, 0.5, 0, 0)]
)
def test_color_jitter_has_torchvisions_pixels(spreads, scenes):
    theirs = v2.ColorJitter(*spreads)
    for image, sample in results(scenes, ours.ColorJitter(*spreads, report=True)):
        names = ["brightness", "contrast", "saturation", "hue"]
        factors = zip(names, sample["image_jitter_factors"].tolist(), strict=True)
        params = {f"{name}_factor": getattr(theirs, name) and factor for name, factor in factors}
        expected = theirs.transform(image, params | {"fn_idx": sample["image_jitter_order"]})
        assert_equal(sample["image"], pixels(expected))


def test_color_jitter_draws_as_torchvision_does(drawn):
    torch.manual_seed(0)
    spreads = (1.5, (0.2, 0.9), 0.2, 0.1)
    batch = drawn(ours.ColorJitter(*spreads, report=True))
    theirs = v2.ColorJitter(*spreads)
    params = [list(theirs.make_params([]).values()) for _ in range(DRAWS)]
    for at in range(4):
        assert_alike(batch["image_jitter_factors"][:, at], [own[1 + at] for own in params])
    orders = [own[0].numpy() @ [64, 16, 4, 1] for own in params]
    assert_alike(batch["image_jitter_order"] @ [64, 16, 4, 1], orders)
    assert len(np.unique(batch["image_jitter_order"], axis=0)) == 24


@pytest.mark.parametrize(
    ("name", "arguments", "report"),
    [
        ("RandomVerticalFlip", (), "flipped_vertically"),
        ("RandomGrayscale", (), "grayscale"),
        *[("RandomSolarize", (level,), "solarized") for level in (128, 99.5, -1, 255, 256)],
    ],
)
def test_a_coin_decides(name, arguments, report, scenes, drawn):
    transform = getattr(ours, name)(*arguments, p=0.3, report=True)
    always = getattr(v2, name)(*arguments, p=1)
    for image, sample in results(scenes, transform):
        assert_equal(sample["image"], pixels(always(image) if sample[f"image_{report}"] else image))
    assert drawn(transform)[f"image_{report}"].mean() == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize(("kernel", "sigma"), [(23, (0.1, 2)), ((3, 9), (1, 9)), (1, 1e-30)])
def test_a_blur_is_within_a_level_of_torchvisions(kernel, sigma, scenes):
    sides = np.broadcast_to(kernel, 2).tolist()
    differences = []
    samples = results(scenes, ours.GaussianBlur(kernel, sigma, report=True))
    for image, sample in itertools.islice(samples, 3 * len(SIZES)):
        # torchvision refuses an image that is smaller than the margins.
        margins = [(0, 0), (sides[1], sides[1]), (sides[0], sides[0])]
        padded = Image.fromarray(np.pad(pixels(image), margins, "reflect").transpose(1, 2, 0))
        blurred = functional.gaussian_blur(padded, sides, [float(sample["image_sigma"])] * 2)
        expected = functional.center_crop(blurred, [image.height, image.width])
        differences.extend((sample["image"].astype(int) - pixels(expected)).ravel())
    assert np.abs(differences).max() <= 1
    assert np.abs(differences).mean() < 0.01


def test_a_blurs_sigma_is_uniform(drawn):
    sigmas = drawn(ours.GaussianBlur(3, report=True))["image_sigma"]
    assert_alike(sigmas, np.linspace(0.1, 2, DRAWS))


def steps_of(sample, name="image"):
    operations = [OPERATIONS[at] for at in sample[f"{name}_operations"]]
    return list(zip(operations, sample[f"{name}_magnitudes"].tolist(), strict=True))


def replayed(theirs, image, steps):
    for step in steps:
        options = {"interpolation": theirs.interpolation, "fill": theirs._fill}
        image = theirs._apply_image_or_video_transform(image, *step, **options)
    return image


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RandAugment", {"num_ops": 3, "fill": (9, 99, 199)}),
        ("RandAugment", {"magnitude": 10, "num_magnitude_bins": 11, "fill": 128}),
        ("TrivialAugmentWide", {"num_magnitude_bins": 4}),
    ],
)
def test_the_operations_have_torchvisions_pixels(name, options, interpolation, scenes):
    theirs = getattr(v2, name)(**options, interpolation=interpolation)
    transform = getattr(ours, name)(**options, interpolation=interpolation, report=True)
    seen = set()
    for image, sample in results(scenes, transform):
        steps = steps_of(sample)
        assert_equal(sample["image"], pixels(replayed(theirs, image, steps)), str(steps))
        seen |= {operation for operation, _ in steps}
    assert seen == set(OPERATIONS)


def test_an_image_too_wide_for_fixed_point_has_pillows_pixels(tmp_path):
    wide = stored(tmp_path, [scene(3, 33_000)] * 6)
    seen = set()
    for image, sample in results(wide, ours.RandAugment(6, 1, report=True)):
        assert_equal(sample["image"], pixels(replayed(v2.RandAugment(), image, steps_of(sample))))
        seen |= {operation for operation, _ in steps_of(sample)}
    assert seen >= {"ShearX", "Rotate"}


@pytest.mark.parametrize("magnitude", [9, 23, None])
def test_operations_and_magnitudes_are_drawn_from_torchvisions(magnitude, drawn):
    if magnitude is None:
        theirs, batch = v2.TrivialAugmentWide, drawn(ours.TrivialAugmentWide(report=True))
    else:
        theirs, batch = v2.RandAugment, drawn(ours.RandAugment(2, magnitude, report=True))
    operations, magnitudes = batch["image_operations"], batch["image_magnitudes"]
    assert_alike(operations.ravel(), np.arange(14).repeat(1000))
    for at, (table, is_signed) in enumerate(theirs._AUGMENTATION_SPACE.values()):
        bins = table(31, 12, 20)
        bins = np.zeros(1) if bins is None else bins.numpy()[magnitude or slice(None)].ravel()
        expected = np.concatenate([bins, -bins]) if is_signed else bins
        # torch's last bit depends on whether the processor fuses multiplying and adding.
        nearest = expected[np.abs(magnitudes[operations == at, None] - expected).argmin(1)]
        np.testing.assert_allclose(magnitudes[operations == at], nearest, rtol=2e-7)
        assert_alike(nearest, expected.repeat(1000))


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_a_mask_follows_the_geometry_and_nothing_else(dtype, tmp_path):
    mask = np.random.default_rng(0).integers(1, 200, (30, 41)).astype(dtype)
    samples = [{"photo": saved(scene(30, 41)), "mask": mask}] * 40
    folder = write(tmp_path, {"photo": "bytes", "mask": "ndarray"}, samples)
    chain = [
        Decode(masks="mask"),
        ours.RandomVerticalFlip(report=True),
        ours.RandAugment(3, 15, interpolation="bicubic", fill=77, report=True),
        ours.RandomApply([ours.ColorJitter(0.5, 0.5, 0.5, 0.5), ours.GaussianBlur(5)], 1),
        ours.RandomGrayscale(1),
        ours.RandomSolarize(9, 1),
        Normalize(0.5, 0.5),
        ours.RandomErasing(1, value="random"),
    ]
    seen = set()
    for batch in open_rank(folder, 1).batches(transforms={("photo", "mask"): chain}):
        sample = {name: values[0] for name, values in batch.items()}
        steps = [step for step in steps_of(sample, "photo") if step[0] in MOVING]
        flipped = Image.fromarray(mask[::-1] if sample["photo_flipped_vertically"] else mask)
        assert_equal(sample["mask"], replayed(v2.RandAugment(), flipped, steps))
        seen |= {operation for operation, _ in steps}
    assert seen == set(MOVING)


@pytest.mark.parametrize(
    ("channels_last", "dtype"), list(itertools.product([False, True], ["float32", "float16"]))
)
def test_erasing_follows_normalize(channels_last, dtype, scenes):
    folder, images = scenes
    erase = ours.RandomErasing(0.8, value=(-7.5, 0, 0.1), report=True)
    chain = [Decode(channels_last=channels_last), Normalize(0.4, 0.2), erase]
    samples = transformed(folder, chain, dtypes={"image": dtype})
    for image, sample in zip(images, samples, strict=True):
        normalized = (functional.pil_to_tensor(image) / 255 - 0.4) / 0.2
        value = torch.tensor([-7.5, 0, 0.1])[:, None, None]
        expected = functional.erase(normalized, *sample["image_erased"], value).numpy()
        expected = expected.transpose(1, 2, 0) if channels_last else expected
        assert_equal(sample["image"], expected.astype(dtype))
    assert any(sample["image_erased"].all() for sample in samples)


def test_erasing_before_normalize_takes_bytes(scenes):
    erase = ours.RandomErasing(1, value=(1, 2, 255), report=True)
    for image, sample in results(scenes, erase, ours.RandomHorizontalFlip(1)):
        value = torch.tensor([1.0, 2, 255])[:, None, None]
        expected = functional.erase(image, *sample["image_erased"], value)
        assert_equal(sample["image"], pixels(expected)[..., ::-1])
    for value in ["random", 0.5, 256]:
        with pytest.raises(ValueError, match="put it after `Normalize`"):
            results(scenes, ours.RandomErasing(0, value=value))


def test_erasing_draws_as_torchvision_does(drawn):
    torch.manual_seed(0)
    options = {"scale": (0.1, 0.9), "ratio": (0.5, 4), "value": "random"}
    batch = drawn(Normalize(-100, 1), ours.RandomErasing(0.7, **options, report=True))
    theirs = v2.RandomErasing(**options)
    params = [theirs.make_params([torch.empty(3, 12, 20)]) for _ in range(DRAWS)]
    params = [own for own in params if own["v"] is not None]
    boxes = batch["image_erased"][batch["image_erased"].any(1)]
    assert len(boxes) / len(params) == pytest.approx(0.7, abs=0.06)
    for at, name in enumerate("ijhw"):
        assert_alike(boxes[:, at], [own[name] for own in params])
    noise = batch["image"][batch["image"] < 100]
    assert len(noise) == 3 * boxes[:, 2:].prod(1).sum()
    assert_alike(noise[:20_000], torch.randn(20_000).numpy())


def test_random_apply_does_all_or_nothing_and_its_members_draw_independently(drawn):
    coins = [ours.RandomHorizontalFlip(), ours.RandomVerticalFlip()]
    invert = ours.RandomSolarize(0, 1)
    after = ours.RandomSolarize(256, report=True)
    batch = drawn(ours.RandomApply([*coins, invert], 0.6, report=True), after)
    image, is_applied = pixels(scene(12, 20)), batch["image_applied"] == 1
    assert is_applied.mean() == pytest.approx(0.6, abs=0.05)
    assert (batch["image"][~is_applied] == image).all()
    for down, across in itertools.product([1, -1], repeat=2):
        is_so = (batch["image"] == ~image[:, ::down, ::across]).all((1, 2, 3))
        assert is_so.mean() == pytest.approx(0.15, abs=0.04)
        assert batch["image_solarized"][is_so].mean() == pytest.approx(0.5, abs=0.15)


REFUSED = {
    "`p` must be": lambda: ours.RandomGrayscale(1.5),
    "`threshold`": lambda: ours.RandomSolarize(float("nan")),
    "`brightness` must be two": lambda: ours.ColorJitter(-1),
    "`contrast` must be finite": lambda: ours.ColorJitter(contrast=float("inf")),
    "`saturation`.*smaller first": lambda: ours.ColorJitter(saturation=(2, 1)),
    "`hue` must be from": lambda: ours.ColorJitter(hue=0.6),
    "must be odd.*is 4": lambda: ours.GaussianBlur((3, 4)),
    "at most 4095": lambda: ours.GaussianBlur(2**61 + 1),
    "`sigma`": lambda: ours.GaussianBlur(3, 0),
    "`magnitude`": lambda: ours.RandAugment(magnitude=31),
    "`num_ops`": lambda: ours.RandAugment(2**61),
    "at least 2": lambda: ours.TrivialAugmentWide(1),
    "is lanczos": lambda: ours.RandAugment(interpolation="lanczos"),
    "dictionary": lambda: ours.RandAugment(fill={"others": 0}),
    "`scale`": lambda: ours.RandomErasing(scale=(0, 2)),
    "`ratio`": lambda: ours.RandomErasing(ratio=(0, 2)),
    "'random'": lambda: ours.RandomErasing(value="noise"),
    "`value` must be finite": lambda: ours.RandomErasing(value=1e300),
    "`inplace`": lambda: ours.RandomErasing(inplace=True),
    "torchvision's": lambda: ours.RandomApply([v2.ColorJitter()]),
    "`report`": lambda: ours.RandomApply([ours.ColorJitter(report=True)]),
    "`Normalize`": lambda: ours.RandomApply([Normalize(0, 1)]),
    "`output`": lambda: ours.RandomApply([ours.ColorJitter(output="other")]),
    "at least one": ours.Views,
    "from 1 to": lambda: ours.Views(small=(0, [])),
    "a count and a list": lambda: ours.Views(small=[ours.Resize(4)]),
    "no `Decode`": lambda: ours.Views(small=(1, [Decode()])),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_arguments_are_refused(message):
    with pytest.raises((ValueError, TypeError), match=message):
        REFUSED[message]()

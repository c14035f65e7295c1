"""The augmentations of DeiT, DINO, segmentation and diffusion, beside torchvision's on Pillow."""

import io
import itertools
import math
import time
from collections import defaultdict
from contextlib import ExitStack
from statistics import median

from bench_images import TURNS, photographs
from entrants import ENDLESS, MEAN, STD
from harness import in_turns, table

BATCH = 16
SAMPLES_IN_A_TURN = 128
#: Aspect-ratio buckets, which make the photographs a little smaller.
SIZES = [(384, 384), (320, 448), (448, 320), (256, 512), (512, 256)]


def dataset(setup):
    """Each photograph with a mask of 8 classes, whose regions follow its brightness."""
    from PIL import Image, ImageFilter

    from mds_streaming import MDSWriter

    folder = setup.data / "photographs-with-masks"
    if not (folder / "index.json").exists():
        columns = {"image": "bytes", "mask": "bytes"}
        with MDSWriter(out=folder, columns=columns, exist_ok=True) as writer:
            for file in photographs(is_optimized=True):
                smooth = Image.open(io.BytesIO(file)).convert("L").filter(ImageFilter.BoxBlur(12))
                smooth.point(lambda grey: grey // 32).save(mask := io.BytesIO(), "PNG")
                writer.write({"image": file, "mask": mask.getvalue()})
    return folder


# Each job is written once: `t` is our module or torchvision's, whose names are the same.


def deit(t, normalize):
    return [
        t.RandomResizedCrop(224, interpolation="bicubic"),
        t.RandomHorizontalFlip(),
        t.RandAugment(2, 9, interpolation="bicubic", fill=(124, 116, 104)),
        t.ColorJitter(0.3, 0.3, 0.3),
        *normalize,
        t.RandomErasing(0.25, value="random"),
    ]


def dino(t, normalize):
    def view(side, scale, blur, solarize=0.0):
        return [
            t.RandomResizedCrop(side, scale, interpolation="bicubic"),
            t.RandomHorizontalFlip(),
            t.RandomApply([t.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
            t.RandomGrayscale(0.2),
            t.RandomApply([t.GaussianBlur(9)], blur),
            t.RandomSolarize(128, solarize),
            *normalize,
        ]

    return {
        "first": (1, view(224, (0.4, 1), 1.0)),
        "second": (1, view(224, (0.4, 1), 0.1, 0.2)),
        "small": (8, view(96, (0.05, 0.4), 0.5)),
    }


def segmentation(t, normalize):
    crop = t.RandomResizedCrop(512, (0.25, 1))
    return [crop, t.RandomHorizontalFlip(), t.ColorJitter(0.4, 0.4, 0.4, 0.1), *normalize]


def ours(job, folder):
    from mds_streaming import Bucket, StreamingDataset
    from mds_streaming import transforms as t

    normalize = [t.Normalize(MEAN, STD)]
    transforms = {
        "DeiT": {"image": [t.Decode(), *deit(t, normalize)]},
        "DINO": {"image": [t.Decode(), t.Views(**dino(t, normalize))]},
        "segmentation": {("image", "mask"): [t.Decode(masks="mask"), *segmentation(t, normalize)]},
        "diffusion": {
            "image": [t.Decode(), t.AspectCrop(SIZES, "lanczos", report=True), *normalize]
        },
    }[job]
    # As for large data, which is not counted.
    options = {"bucket": Bucket(100, by="image"), "count": False} if job == "diffusion" else {}
    stream = StreamingDataset(local=folder, batch_size=BATCH, shuffle=True)
    # With more ahead, a turn would use up work that the turn before had paid for.
    yield from stream.batches(
        transforms=transforms, columns=[], threads=1, prefetch=2, steps=ENDLESS, **options
    )


def pillow(job, folder):
    """A bare loop over files in memory, with no loader to pay for."""
    import torch
    from PIL import Image
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    from mds_streaming import StreamingDataset

    torch.set_num_threads(1)
    normalize = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    classify, segment = (v2.Compose(chain(v2, normalize)) for chain in (deit, segmentation))
    views = [v2.Compose(own) for count, own in dino(v2, normalize).values() for _ in range(count)]

    def augmented(sample):
        image = Image.open(io.BytesIO(sample["image"])).convert("RGB")
        if job == "segmentation":
            return segment(image, tv_tensors.Mask(Image.open(io.BytesIO(sample["mask"]))))
        return classify(image) if job == "DeiT" else [view(image) for view in views]

    def fitted(sample):
        image = Image.open(io.BytesIO(sample["image"])).convert("RGB")
        size = min(SIZES, key=lambda it: abs(math.log(it[0] * image.width / it[1] / image.height)))
        scale = max(size[0] / image.height, size[1] / image.width)
        covering = image.resize([round(side * scale) for side in image.size], Image.LANCZOS)
        return finish(v2.functional.center_crop(covering, size))

    finish, waiting = v2.Compose(normalize), defaultdict(list)
    samples = itertools.cycle(list(StreamingDataset(local=folder, batch_size=1)))
    while job == "diffusion":
        image = fitted(next(samples))
        waiting[image.shape].append(image)
        if len(waiting[image.shape]) == BATCH:
            yield torch.stack(waiting.pop(image.shape))
    while True:
        yield torch.utils.data.default_collate([augmented(next(samples)) for _ in range(BATCH)])


def rates(_, loader, job, folder):
    """Samples for each CPU-second, turn by turn."""
    batches = {"ours": ours, "pillow": pillow}[loader](job, folder)
    while True:
        began = time.process_time()
        for _ in range(SAMPLES_IN_A_TURN // BATCH):
            next(batches)
        yield SAMPLES_IN_A_TURN / (time.process_time() - began)


def run(setup):
    folder = dataset(setup)
    rows = []
    for job in ["DeiT", "DINO", "segmentation", "diffusion"]:
        with ExitStack() as running:
            entrants = {
                loader: running.enter_context(setup.entrant("ours", rates, loader, job, folder))
                for loader in ["pillow", "ours"]
            }
            turns = in_turns(entrants, 1 + TURNS)
        # The first turn warms up.
        theirs, own = (median(turns[loader][1:]) for loader in entrants)
        rows.append([job, f"{theirs:,.0f}", f"{own:,.0f}", f"{own / theirs:.2f}x"])
    table("Samples a CPU-second.", ["", "Pillow and torchvision", "ours", "ratio"], rows)

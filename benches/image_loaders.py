"""Each library's way from stored JPEGs to augmented batches. Each yields its batches' sizes."""

import io
import itertools
import os
import sys
import tarfile
import tempfile
from pathlib import Path

from PIL import Image

from entrants import ENDLESS, IMAGES, MEAN, SIDE, STD
from mds_streaming import StreamingDataset

sys.path.append(os.path.join(os.environ["MDS_TEST_PACKAGES"], "peers"))


def files_of(folder):
    return [sample["image"] for sample in StreamingDataset(local=folder, batch_size=1)]


def ours(folder, threads=1, is_normalized=False):
    from mds_streaming.transforms import Decode, Normalize, RandomHorizontalFlip, RandomResizedCrop

    chain = [Decode(), RandomResizedCrop(SIDE), RandomHorizontalFlip()]
    if is_normalized:
        chain.append(Normalize(MEAN, STD))
    dataset = StreamingDataset(local=folder, batch_size=IMAGES, shuffle=True)
    # With more ahead, a turn would use up work that the turn before had paid for.
    options = {"threads": threads, "prefetch": 2 * threads, "steps": ENDLESS}
    for batch in dataset.batches(transforms={"image": chain}, **options):
        yield len(batch["image"])


def pillow(folder):
    """A bare loop over files in memory, with no loader to pay for."""
    import torch
    from torchvision import transforms

    torch.set_num_threads(1)
    chain = [transforms.RandomResizedCrop(SIDE), transforms.RandomHorizontalFlip()]
    augment = transforms.Compose([*chain, transforms.PILToTensor()])
    files = itertools.cycle(files_of(folder))
    while True:
        images = (
            Image.open(io.BytesIO(file)).convert("RGB") for file in itertools.islice(files, IMAGES)
        )
        yield len(torch.stack([augment(image) for image in images]))


def dali(folder):
    """On the CPU, with its decoder that crops."""
    from nvidia.dali import fn, pipeline_def

    with tempfile.TemporaryDirectory() as scratch:
        paths = []
        for number, file in enumerate(files_of(folder)):
            paths.append(f"{scratch}/{number}.jpg")
            Path(paths[-1]).write_bytes(file)

        @pipeline_def(batch_size=IMAGES, num_threads=1, device_id=None)
        def augmented():
            files, _ = fn.readers.file(files=paths, random_shuffle=True)
            images = fn.decoders.image_random_crop(files, random_area=[0.08, 1.0])
            images = fn.resize(images, size=[SIDE, SIDE])
            return fn.flip(images, horizontal=fn.random.coin_flip())

        pipeline = augmented()
        while True:
            yield len(pipeline.run()[0])


def turboloader(folder):
    """Its fused path, which gives `float32`."""
    import turboloader

    with tempfile.NamedTemporaryFile(suffix=".tar") as archive:
        with tarfile.open(archive.name, "w") as tar:
            for number, file in enumerate(files_of(folder)):
                member = tarfile.TarInfo(f"{number:06}.jpg")
                member.size = len(file)
                tar.addfile(member, io.BytesIO(file))
        options = {"image_size": SIDE, "output_format": "pytorch", "train_aug": True}
        loader = turboloader.DataLoader(
            archive.name, batch_size=IMAGES, num_workers=1, shuffle=True, **options
        )
        while True:
            for images, _ in loader:
                yield len(images)

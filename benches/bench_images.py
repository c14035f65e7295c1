"""Decoding and augmenting photographs of ImageNet's size."""

import io
import os
import random
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from harness import in_turns, table

TURNS = 7
IMAGES_IN_A_TURN = 768
PHOTOGRAPHS = 512
#: Photographs that come with scikit-image.
SCENES = [
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "ihc.png",
    "motorcycle_left.png",
    "rocket.jpg",
]


def photographs(is_optimized):
    """500 x 375, and about 100 KB. Three in four have full chroma, and half stand upright."""
    from PIL import Image

    folder = Path(os.environ["MDS_TEST_PACKAGES"]) / "peers/skimage/data"
    scenes = [Image.open(folder / name).convert("RGB") for name in SCENES]
    rng = random.Random(0)
    for number in range(PHOTOGRAPHS):
        scene = rng.choice(scenes)
        box = (rng.randrange(30), rng.randrange(30), scene.width, scene.height)
        image = scene.resize((500, 375) if number % 2 else (375, 500), Image.LANCZOS, box)
        quality, subsampling = (95, "4:4:4") if rng.random() < 0.75 else (98, "4:2:0")
        file = io.BytesIO()
        image.save(file, "JPEG", quality=quality, subsampling=subsampling, optimize=is_optimized)
        yield file.getvalue()


def dataset(setup, is_optimized, is_tiled):
    from mds_streaming import MDSWriter

    folder = setup.data / f"photographs-{is_optimized:d}{is_tiled:d}"
    if not (folder / "index.json").exists():
        with MDSWriter(
            out=folder, columns={"image": "bytes"}, jpeg_tiles=is_tiled, exist_ok=True
        ) as writer:
            for file in photographs(is_optimized):
                writer.write({"image": file})
    return folder


def kilobytes_each(folder):
    return sum(shard.stat().st_size for shard in folder.glob("*.mds")) / PHOTOGRAPHS / 1000


def rates(_, loader, *arguments):
    """Images for each CPU-second and each second, turn by turn. The first turn warms up."""
    import image_loaders

    counts = getattr(image_loaders, loader)(*arguments)
    while True:
        cpu_began = time.process_time()
        began = time.perf_counter()
        images = 0
        while images < IMAGES_IN_A_TURN:
            images += next(counts)
        yield images / (time.process_time() - cpu_began), images / (time.perf_counter() - began)


def race(setup, loaders):
    with ExitStack() as running:
        entrants = {
            name: running.enter_context(setup.entrant("ours", rates, *call))
            for name, call in loaders.items()
        }
        return {name: turns[1:] for name, turns in in_turns(entrants, 1 + TURNS).items()}


def run(setup):
    plain = dataset(setup, is_optimized=True, is_tiled=False)
    tiled = dataset(setup, is_optimized=True, is_tiled=True)
    loaders = {
        "Pillow and torchvision": ("pillow", plain),
        "NVIDIA DALI, on the CPU": ("dali", plain),
        "turboloader (`float32`)": ("turboloader", plain),
        "ours": ("ours", plain),
        "ours, with `Normalize`": ("ours", plain, 1, True),
        "ours, tiled": ("ours", tiled),
    }
    medians = {
        name: median(rate for rate, _ in turns) for name, turns in race(setup, loaders).items()
    }
    pillow = medians["Pillow and torchvision"]
    rows = [[name, f"{rate:,.0f}", f"{rate / pillow:.2f}x"] for name, rate in medians.items()]
    table("`RandomResizedCrop(224)` and a flip.", ["", "images a CPU-second", "of Pillow"], rows)

    turns = race(setup, {threads: ("ours", plain, threads) for threads in (1, 2)})
    one, two = (median(rate for _, rate in own) for own in turns.values())
    table(
        "Images a second.",
        ["one thread", "two", "ratio"],
        [[f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}x"]],
    )

    rows = []
    for name, is_optimized in [("optimised", True), ("standard", False)]:
        before, after = (
            kilobytes_each(dataset(setup, is_optimized, is_tiled)) for is_tiled in (False, True)
        )
        rows.append([name, f"{before:.1f}", f"{after:.1f}", f"{after / before - 1:+.1%}"])
    table("What tiles cost.", ["the originals' Huffman tables", "KB each", "tiled", "change"], rows)

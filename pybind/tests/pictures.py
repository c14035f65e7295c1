"""Image files of the kinds that real folders have, and what Pillow makes of them."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

from documents import open_rank, write


def scene(height, width, seed=0):
    """Smooth colours, sharp edges and grain."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (5, 6, 3), dtype=np.uint8))
    pixels = np.array(coarse.resize((width, height), Image.BICUBIC), dtype=float)
    pixels[height // 3 : height // 2, width // 4 : width // 2] = (255, 0, 255)
    pixels += rng.normal(0, 12, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def saved(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def video_of(frames, format="mp4", codec="mpeg4"):
    """A video file of these Pillow images."""
    import av

    with av.open(file := io.BytesIO(), "w", format=format) as container:
        stream = container.add_stream(codec, rate=8)
        stream.width, stream.height = frames[0].size
        for frame in [*map(av.VideoFrame.from_image, frames), None]:
            container.mux(stream.encode(frame))
    return file.getvalue()


def inked(image):
    return Image.merge("CMYK", with_alpha(image).split())


def with_alpha(image):
    image = image.convert("RGBA")
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    return image


def png_of(height, width, depth, color_type, rows):
    """Pillow can't write every kind of PNG that it reads."""

    def chunk(name, data):
        return (
            struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, color_type, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    )


def noisy_png(image, depth, color_type, channels):
    row_bytes = -(-image.width * channels * depth // 8)
    rows = np.random.default_rng(0).integers(0, 256, (image.height, row_bytes), dtype=np.uint8)
    # Half of a deep image's samples stay below 256.
    rows[:, ::4] = 0
    return png_of(image.height, image.width, depth, color_type, rows)


def resampled(image, luma_sampling):
    """A JPEG with a subsampling that Pillow can't write. One of as many blocks is relabelled, so
    its blocks are jumbled, but it is a valid file."""
    across, down = luma_sampling
    units = -(-image.width // (8 * across)) * -(-image.height // (8 * down))
    unit_height, subsampling = (8, "4:2:2") if across * down == 2 else (16, "4:2:0")
    file = bytearray(saved(image.resize((16 * units, unit_height)), subsampling=subsampling))
    frame = file.index(b"\xff\xc0")
    file[frame + 5 : frame + 9] = struct.pack(">HH", image.height, image.width)
    file[frame + 11] = across << 4 | down
    return bytes(file)


def without_segments(file, marker):
    while (start := file.find(marker, 0, file.index(b"\xff\xda"))) > 0:
        file = file[:start] + file[start + 2 + int.from_bytes(file[start + 2 : start + 4], "big") :]
    return file


def as_ycck(file):
    transform = file.index(b"Adobe") + 11
    return file[:transform] + b"\2" + file[transform + 1 :]


JPEGS = {
    "4:4:4": lambda image: saved(image, quality=96, subsampling="4:4:4", optimize=True),
    "4:2:2": lambda image: saved(image, quality=90, subsampling="4:2:2"),
    "4:2:0": lambda image: saved(image, quality=75),
    "4:4:0": lambda image: resampled(image, (1, 2)),
    "4:1:1": lambda image: resampled(image, (4, 1)),
    "4:4:1": lambda image: resampled(image, (1, 4)),
    "best quality": lambda image: saved(image, quality=100),
    "worst quality": lambda image: saved(image, quality=1),
    "restarts": lambda image: saved(image, restart_marker_blocks=5),
    "greyscale": lambda image: saved(image.convert("L")),
    "greyscale, subsampled": lambda image: saved(image.convert("L"), subsampling=2),
    "progressive": lambda image: saved(image, progressive=True),
    "progressive 4:4:4": lambda image: saved(image, progressive=True, subsampling=0),
    "progressive greyscale": lambda image: saved(image.convert("L"), progressive=True),
    "CMYK": lambda image: saved(inked(image)),
    "CMYK 4:2:2": lambda image: saved(inked(image), subsampling="4:2:2"),
    "CMYK 4:2:0": lambda image: saved(inked(image), subsampling="4:2:0"),
    "CMYK 4:4:0": lambda image: resampled(inked(image), (1, 2)),
    "CMYK 4:1:1": lambda image: resampled(inked(image), (4, 1)),
    "CMYK, no Adobe marker": lambda image: without_segments(saved(inked(image)), b"\xff\xee"),
    "progressive CMYK": lambda image: saved(inked(image), progressive=True, subsampling="4:2:0"),
    "YCCK": lambda image: as_ycck(saved(inked(image))),
    "YCCK 4:2:0": lambda image: as_ycck(saved(inked(image), subsampling="4:2:0")),
    "RGB": lambda image: saved(image, keep_rgb=True),
    "no JFIF marker": lambda image: without_segments(saved(image), b"\xff\xe0"),
    "no Huffman tables": lambda image: without_segments(saved(image), b"\xff\xc4"),
    "bytes before the end": lambda image: saved(image)[:-2] + b"junk\xff\xd9",
    "bytes after the end": lambda image: saved(image) + b"junk",
    "two pictures": lambda image: saved(
        image, "MPO", save_all=True, append_images=[image.rotate(9)]
    ),
}

KINDS = JPEGS | {
    "PNG": lambda image: saved(image, "PNG"),
    "PNG, alpha": lambda image: saved(with_alpha(image), "PNG"),
    "PNG, grey and alpha": lambda image: saved(with_alpha(image).convert("LA"), "PNG"),
    "PNG, palette": lambda image: saved(image.quantize(200), "PNG"),
    "PNG, small palette": lambda image: saved(image.quantize(4), "PNG", transparency=1),
    "PNG, one bit": lambda image: saved(image.convert("1"), "PNG"),
    "PNG, two bits": lambda image: noisy_png(image, 2, 0, 1),
    "PNG, deep grey": lambda image: noisy_png(image, 16, 0, 1),
    "PNG, deep grey and alpha": lambda image: noisy_png(image, 16, 4, 2),
    "PNG, deep colour": lambda image: noisy_png(image, 16, 2, 3),
    "PNG, animated": lambda image: saved(
        image, "PNG", save_all=True, append_images=[image.rotate(9)]
    ),
    "WebP": lambda image: saved(image, "WEBP"),
    "WebP, alpha": lambda image: saved(with_alpha(image), "WEBP"),
    "WebP, lossless": lambda image: saved(with_alpha(image), "WEBP", lossless=True),
    "WebP, animated": lambda image: saved(
        image, "WEBP", save_all=True, append_images=[image.rotate(9)]
    ),
}


def as_rgb(image):
    """Pillow takes the upper byte of 16-bit colour, but would clip 16-bit grey."""
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB")


def opened(file):
    return as_rgb(Image.open(io.BytesIO(file)))


def pixels(image):
    return np.asarray(image).transpose(2, 0, 1)


def write_images(folder, images, encoding="bytes"):
    samples = ({"id": number, "image": image} for number, image in enumerate(images))
    return write(folder, {"id": "int", "image": encoding}, samples, size_limit=200_000)


def transformed(folder, steps, batch_size=1, **options):
    """Each sample's values, after these steps."""
    batches = open_rank(folder, batch_size).batches(transforms={"image": steps}, **options)
    return [
        {name: values[at] for name, values in batch.items()}
        for batch in batches
        for at in range(len(batch["id"]))
    ]

"""GIF, BMP, TIFF, files that are cut short, and orientation, against Pillow."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from mds_streaming.transforms import Decode, Resize
from pictures import opened, pixels, saved, scene, transformed, with_alpha, write_images

assert_equal = np.testing.assert_array_equal


def noise(shape, below=256, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, below, shape).astype(dtype)


def bmp_of(height, width, bits, data, compression=0, tables=b""):
    """Pillow can't write every kind of BMP that it reads."""
    header = struct.pack("<IiiHHII16x", 40, width, height, 1, bits, compression, len(data)) + tables
    start = 14 + len(header)
    return b"BM" + struct.pack("<III", start + len(data), 0, start) + header + data


def noisy_bmp(image, bits, compression=0, tables=b"", direction=1):
    data = noise(-(-image.width * bits // 32) * 4 * image.height).tobytes()
    return bmp_of(direction * image.height, image.width, bits, data, compression, tables)


def run_length_bmp(image, bits):
    """Each row has six pixels as they are, if there is room, and then a run."""
    literal = b"" if image.width < 7 else b"\0\6" + noise(6 if bits == 8 else 4).tobytes()
    rest = image.width - 6 * bool(literal)
    rows = [literal + bytes([rest, 200 - y, 0, 0]) for y in range(image.height)]
    data = b"".join(rows) + b"\0\1"
    palette = noise(4 << bits).tobytes()
    return bmp_of(image.height, image.width, bits, data, 1 if bits == 8 else 2, palette)


def old_bmp(image):
    header = struct.pack("<IHHHH", 12, *image.size, 1, 8) + noise(768).tobytes()
    data = noise(-(-image.width // 4) * 4 * image.height).tobytes()
    return b"BM" + struct.pack("<III", 0, 0, 14 + len(header)) + header + data


def moved_gif(image, screen, **options):
    """Its frame lies 2 from the left and 3 from the top, on a screen of this width and height."""
    file = bytearray(saved(image.quantize(16), "GIF", **options))
    frame = file.index(b",\0\0\0\0" + struct.pack("<HH", *image.size))
    file[6:10] = struct.pack("<HH", *screen)
    file[frame + 1 : frame + 5] = struct.pack("<HH", 2, 3)
    return bytes(file)


def tiff_of(image, bits, channels, photometric, planar=False, extra=None):
    """In big-endian order, with noise for its pixels."""
    strips = channels if planar else 1
    length = -(-image.width * bits * channels // strips // 8) * image.height
    tags = {256: [image.width], 257: [image.height], 258: [bits] * channels, 259: [1]}
    tags |= {262: [photometric], 273: [8 + length * strip for strip in range(strips)]}
    tags |= {277: [channels], 278: [image.height], 279: [length] * strips, 284: [1 + planar]}
    tags |= extra or {}
    body, entries = noise(length * strips).tobytes(), b""
    for tag, numbers in tags.items():
        value = struct.pack(f">{len(numbers)}H", *numbers)
        if len(value) > 4:
            value, body = struct.pack(">I", 8 + len(body)), body + value
        entries += struct.pack(">HHI4s", tag, 3, len(numbers), value)
    directory = struct.pack(">H", len(tags)) + entries + bytes(4)
    return b"MM\0*" + struct.pack(">I", 8 + len(body)) + body + directory


def in_mode(mode, format, **options):
    return lambda image: saved(with_alpha(image).convert(mode), format, **options)


def deep_grey(image):
    return Image.fromarray(noise((image.height, image.width), 1 << 16, np.uint16))


KINDS = {
    "GIF": lambda image: saved(image, "GIF", interlace=False),
    "GIF, interlaced": lambda image: saved(image, "GIF", interlace=True),
    "GIF, grey": in_mode("L", "GIF"),
    "GIF, animated": lambda it: saved(it, "GIF", save_all=True, append_images=[it.rotate(9)]),
    "GIF, small frame": lambda image: moved_gif(image, (60, 50)),
    "GIF, transparent margin": lambda image: moved_gif(image, (60, 50), transparency=1),
    "GIF, small screen": lambda image: moved_gif(image, (2, 2)),
    "GIF, no trailer": lambda image: saved(image, "GIF")[:-1],
    **{f"BMP, {mode}": in_mode(mode, "BMP") for mode in ["1", "L", "RGB", "RGBA"]},
    "BMP, palette": lambda image: saved(image.quantize(100), "BMP"),
    "BMP, 4 bits": lambda image: noisy_bmp(image, 4, tables=noise(64).tobytes()),
    "BMP, 555": lambda image: noisy_bmp(image, 16),
    "BMP, 565": lambda image: noisy_bmp(image, 16, 3, struct.pack("<III", 0xF800, 0x7E0, 0x1F)),
    "BMP, OS/2": old_bmp,
    "BMP, top down": lambda image: noisy_bmp(image, 24, direction=-1),
    "BMP, runs of 8 bits": lambda image: run_length_bmp(image, 8),
    "BMP, runs of 4 bits": lambda image: run_length_bmp(image, 4),
    **{f"TIFF, {mode}": in_mode(mode, "TIFF") for mode in ["1", "L", "LA", "RGB", "RGBA", "CMYK"]},
    **{
        f"TIFF, {codec}": in_mode("RGB", "TIFF", compression=codec)
        for codec in ["tiff_lzw", "tiff_adobe_deflate", "packbits"]
    },
    "TIFF, fax": in_mode("1", "TIFF", compression="group4"),
    "TIFF, big": in_mode("RGB", "TIFF", big_tiff=True),
    "TIFF, palette": lambda image: saved(image.quantize(100), "TIFF"),
    "TIFF, small palette": lambda it: tiff_of(it, 4, 1, 3, extra={320: noise(48, 65536, int)}),
    "TIFF, deep grey": lambda image: saved(deep_grey(image), "TIFF"),
    "TIFF, deep colour": lambda image: tiff_of(image, 16, 3, 2),
    "TIFF, white is zero": lambda image: tiff_of(image, 4, 1, 0),
    "TIFF, planes": lambda image: tiff_of(image, 8, 3, 2, planar=True),
    "TIFF, premultiplied": lambda image: tiff_of(image, 8, 4, 2, extra={338: [1]}),
    "PNG, no end": lambda image: saved(image, "PNG")[:-12],
    "PNG, half an end": lambda image: saved(image, "PNG")[:-5],
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_has_pillows_pixels(kind, tmp_path):
    files = [KINDS[kind](scene(*size)) for size in [(33, 47), (20, 32), (3, 5), (1, 1)]]
    samples = transformed(write_images(tmp_path / "images", files), Decode())
    for file, sample in zip(files, samples, strict=True):
        assert_equal(sample["image"], pixels(opened(file)))


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_sixteen_bits_of_grey_are_scaled_to_eight(format, tmp_path):
    greys = np.arange(256, dtype=np.uint16).reshape(16, 16)
    folder = write_images(tmp_path / "images", [saved(Image.fromarray(greys * 257), format)])
    assert_equal(transformed(folder, Decode())[0]["image"], [greys] * 3)


@pytest.mark.parametrize("format", ["GIF", "BMP", "TIFF"])
def test_a_file_that_is_too_large_or_cut_short_is_a_bad_sample(format, tmp_path):
    file = saved(scene(40, 40), format)
    with pytest.raises(ValueError, match="over the limit `max_pixels`, 1599"):
        transformed(write_images(tmp_path / "whole", [file]), Decode(max_pixels=1599))
    with pytest.raises(ValueError, match=f"sample id 0, .*{format} can't be decoded"):
        transformed(write_images(tmp_path / "cut", [file[:-200]]), Decode())


def test_garbled_files_give_pixels_or_are_skipped_without_a_panic(tmp_path, capfd):
    rng = np.random.default_rng(0)
    files = []
    for make in KINDS.values():
        clean = make(scene(9, 13))
        for _ in range(40):
            file = bytearray(clean)
            file[rng.integers(min(len(file), rng.choice([60, 200, 9999])))] = rng.integers(256)
            files += [bytes(file), clean]
    folder = write_images(tmp_path / "images", files)
    chain = [Decode(max_pixels=100_000, apply_exif_orientation=True), Resize((2, 2))]
    kept = {int(sample["id"]) for sample in transformed(folder, chain, 80, on_error="skip")}
    assert set(range(1, len(files), 2)) < kept < set(range(len(files)))
    assert "panicked at" not in capfd.readouterr().err


def exif_of(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def with_xmp(format, xmp, **options):
    if format == "PNG":
        options["pnginfo"] = PngImagePlugin.PngInfo()
        options["pnginfo"].add_itxt("XML:com.adobe.xmp", xmp.decode(), zip=b">6" in xmp)
    elif format == "TIFF":
        options["tiffinfo"] = {700: xmp, **options.pop("exif", {})}
    else:
        options["xmp"] = xmp
    return saved(scene(21, 35), format, **options)


def assert_turned_as_by_pillow(files, folder):
    write_images(folder, files)
    turned = transformed(folder, Decode(apply_exif_orientation=True))
    for file, plain, upright in zip(files, transformed(folder, Decode()), turned, strict=True):
        assert_equal(plain["image"], pixels(opened(file)))
        expected = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
        assert_equal(upright["image"], pixels(expected))
    assert turned[-1]["image"].shape == (3, 35, 21)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_xmp_turns_an_image_unless_exif_has_an_orientation(format, tmp_path):
    element = b"<tiff:Orientation>6</tiff:Orientation>"
    files = [with_xmp(format, b'<a tiff:Orientation="%d"/>' % number) for number in range(10)]
    files += [with_xmp(format, element, exif=exif_of(number)) for number in [0, 1, 3]]
    assert_turned_as_by_pillow([*files, with_xmp(format, element)], tmp_path / "images")


@pytest.mark.parametrize("name", [b"eXIf", b"tEXt"])
def test_a_pngs_orientation_may_follow_its_pixels(name, tmp_path):
    data = exif_of(8).tobytes()[6:]
    if name == b"tEXt":
        data = b"Raw profile type exif\0\nexif\n%d\n%s\n" % (len(data), data.hex().encode())
    chunk = struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
    file = saved(scene(21, 35), "PNG")
    assert_turned_as_by_pillow([file[:-12] + chunk + file[-12:]], tmp_path / "images")

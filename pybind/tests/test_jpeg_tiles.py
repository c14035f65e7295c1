"""Tiled JPEGs stay ordinary files with the same pixels."""

import io
import json
import logging

import numpy as np
import pyarrow
import pytest
import streaming
from PIL import Image

from documents import open_rank
from mds_streaming import MDSWriter
from mds_streaming.transforms import Decode, RandomResizedCrop
from pictures import JPEGS, opened, saved, scene, transformed, write_images


def restart_interval(file):
    start = file.find(b"\xff\xdd\0\4")
    return int.from_bytes(file[start + 4 : start + 6], "big") if start > 0 else None


def stored(folder):
    return [sample["image"] for sample in open_rank(str(folder))]


def test_every_kind_keeps_its_pixels_for_upstream_and_for_crops(mds, tmp_path):
    kinds = [make for kind, make in JPEGS.items() if kind != "no Huffman tables"]
    files = [make(scene(*size)) for make in kinds for size in [(75, 200), (131, 47), (3, 4)]]
    plain = write_images(tmp_path / "plain", files)
    mds("convert plain --out tiled --jpeg-tiles")
    assert "untiled" not in mds.told
    upstream = streaming.LocalDataset(str(tmp_path / "tiled"))
    for number, file in enumerate(files):
        tiled = upstream[number]["image"]
        assert restart_interval(tiled) and opened(tiled).tobytes() == opened(file).tobytes()
    steps = [Decode(), RandomResizedCrop(20)]
    crops = [
        [sample["image"] for sample in transformed(folder, steps, 8)]
        for folder in (plain, str(tmp_path / "tiled"))
    ]
    np.testing.assert_array_equal(*crops)


def test_the_command_and_the_writer_make_the_same_files(mds, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    photograph = saved(scene(375, 500), exif=exif, icc_profile=b"profile", comment="by me")
    png = saved(scene(9, 9), "PNG")
    mds.put("photos/cat/a.JPEG", photograph)
    mds.put("photos/cat/b.JPEG", png)
    mds("convert photos --out converted --jpeg-tiles --column image=bytes")
    with MDSWriter(out=tmp_path / "written", columns={"image": "bytes"}, jpeg_tiles=True) as writer:
        writer.write({"image": photograph})
        writer.write_arrow(pyarrow.table({"image": [png, photograph]}))
    tiled, unchanged = stored(tmp_path / "converted")
    assert stored(tmp_path / "written") == [tiled, png, tiled] and unchanged == png
    # 32 blocks of 16 pixels, in pieces of 4.
    assert restart_interval(tiled) == 4 and len(tiled) < len(photograph)
    image = Image.open(io.BytesIO(tiled))
    assert image.getexif()[0x0112] == 6
    assert (image.info["icc_profile"], image.info["comment"]) == (b"profile", b"by me")


def test_a_file_with_nothing_to_spare_gets_wider_pieces(tmp_path):
    optimized = saved(scene(375, 500), quality=90, subsampling="4:4:4", optimize=True)
    with MDSWriter(out=tmp_path / "data", columns={"image": "bytes"}, jpeg_tiles=True) as writer:
        writer.write({"image": optimized})
    (tiled,) = stored(tmp_path / "data")
    assert restart_interval(tiled) == 21 and len(tiled) < 1.01 * len(optimized)


def test_images_and_lists_of_them_are_tiled(tmp_path):
    columns = {"one": "jpeg", "list": "list[jpeg]", "array": "jpeg_array"}
    image = scene(40, 200)
    sample = {"one": image, "list": [image, image], "array": [bytearray(saved(image))]}
    read = {}
    for name, jpeg_tiles in [("plain", False), ("tiled", True)]:
        with MDSWriter(out=tmp_path / name, columns=columns, jpeg_tiles=jpeg_tiles) as writer:
            writer.write(sample)
        values = streaming.LocalDataset(str(tmp_path / name))[0]
        read[name] = [
            image.tobytes() for image in [values["one"], *values["list"], *values["array"]]
        ]
    assert read["tiled"] == read["plain"]
    assert (tmp_path / "tiled/shard.00000.mds").read_bytes().count(b"\xff\xdd\0\4") == 4


def test_a_file_that_would_change_is_kept_as_it_is_with_a_warning(mds, tmp_path, caplog):
    progressive = saved(scene(64, 64), progressive=True)
    second_scan = progressive.index(b"\xff\xc4", progressive.index(b"\xff\xda"))
    files = [saved(scene(64, 64))[:-99], progressive[:second_scan] + b"\xff\xd9"]
    with (
        caplog.at_level(logging.WARNING),
        MDSWriter(out=tmp_path / "written", columns={"image": "bytes"}, jpeg_tiles=True) as writer,
    ):
        for file in files:
            writer.write({"image": file})
    assert "sample 0: " in caplog.text and "ends before" in caplog.text
    assert "sample 1: " in caplog.text and "pixels would change" in caplog.text
    mds("convert written --out converted --jpeg-tiles")
    assert mds.told.count("is stored untiled") == 2 and "shard.00000.mds" in mds.told
    assert stored(tmp_path / "written") == stored(tmp_path / "converted") == files


def test_tiling_needs_a_column_that_can_hold_jpegs(mds, tmp_path):
    mds.put("a.jsonl", '{"a": 1}')
    assert "no column has the encoding" in mds.refusal("a.jsonl --jpeg-tiles")
    kept = tmp_path / mds.put("out/kept", "")
    with pytest.raises(ValueError, match="no column has the encoding"):
        MDSWriter(out=tmp_path / "out", columns={"a": "png"}, jpeg_tiles=True, exist_ok=True)
    assert kept.exists()


def test_the_doctor_names_decoding_and_advises_tiles_once(mds, tmp_path):
    write_images(tmp_path / "plain", [saved(scene(600, 800), quality=40)] * 8)
    mds("convert plain --out tiled --jpeg-tiles")
    for folder in ["plain", "tiled"]:
        report = json.loads(mds(f"doctor {folder} --seconds 2 --json"))
        assert report["slowest"] == "image decoding"
        assert ("--jpeg-tiles" in report["advice"][0]) == (folder == "plain")

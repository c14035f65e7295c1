"""Images stay encoded while their rows wait in lanes, and are decoded for their batch."""

from itertools import islice

import numpy as np
import pytest
from PIL import Image

from documents import open_rank, write
from mds_streaming import Pack, Pad, Stream, StreamingDataset
from mds_streaming import transforms as T
from pictures import saved, scene
from support import result_of, start_light

COLUMNS = {"id": "int", "image": "bytes", "input_ids": "ndarray:int64"}
SORTED = {"pad": {"input_ids": Pad()}, "bucket": 4}
CROP = [T.Decode(), T.RandomResizedCrop(16)]
DAMAGED = 13


def write_files(folder, files):
    samples = (
        {"id": at, "image": file, "input_ids": np.full(1 + at % 5, at)}
        for at, file in enumerate(files)
    )
    return write(folder, COLUMNS, samples, size_limit="1mb")


@pytest.fixture(scope="module")
def files():
    turned = Image.Exif()
    turned[0x0112] = 6
    kinds = [
        ("JPEG", {}),
        ("JPEG", {"progressive": True}),
        ("JPEG", {"exif": turned}),
        *((name, {}) for name in ["PNG", "WEBP", "GIF", "BMP", "TIFF"]),
    ]
    return [saved(scene(40 + at, 70, at), kinds[at % 8][0], **kinds[at % 8][1]) for at in range(32)]


def by_id(batches):
    return {
        int(id): {name: batch[name][at] for name in batch if name.startswith("image")}
        for batch in batches
        for at, id in enumerate(batch["id"])
    }


@pytest.mark.parametrize("is_of_stream", [False, True])
def test_pixels_and_reports_are_those_of_plain_batches(tmp_path, files, is_of_stream):
    folder = write_files(tmp_path, files)
    first = [T.Decode(apply_exif_orientation=True), T.RandomCrop(36, padding=3, report=True)]
    view = [T.RandomResizedCrop(16, report=True), T.RandAugment(), T.RandomVerticalFlip()]
    view += [T.ColorJitter(0.4), T.Normalize(0.5, 0.5), T.RandomErasing(value="random")]
    rest = [T.Views(image_a=(2, view), image_b=(1, [T.Resize(20), T.Resize(9)]))]

    def read(**options):
        stream = Stream(local=folder, transforms={"image": first} if is_of_stream else None)
        transforms = {"image": rest if is_of_stream else first + rest}
        dataset = StreamingDataset(streams=[stream], batch_size=4)
        return by_id(dataset.batches(transforms=transforms, **options))

    np.testing.assert_equal(read(**SORTED), read(pad=SORTED["pad"]))


def test_a_packed_batch_has_its_pieces_pixels(tmp_path, files):
    folder, transforms = write_files(tmp_path, files), {"image": [T.Decode(), T.Resize((8, 8))]}
    plain = by_id(open_rank(folder, 1).batches(transforms=transforms))
    options = {"transforms": transforms, "pack": Pack(8), "columns": list(COLUMNS)}
    for batch in open_rank(folder, 2).batches(**options):
        expected = [plain[id]["image"] for id in batch["id"]]
        np.testing.assert_equal(batch["image"], np.concatenate(expected))


@pytest.fixture(params=["JPEG", "PNG"])
def damaged(tmp_path, files, request):
    whole = saved(scene(90, 90), request.param)
    return write_files(tmp_path, [*files[:DAMAGED], whole[: len(whole) // 2], *files[14:]])


@pytest.mark.parametrize(
    "options", [SORTED, {"pack": Pack(8, method="best_fit")}, {"where": "id > 0"}]
)
def test_damage_is_an_error_of_the_batch_that_has_the_sample(damaged, options):
    options = {"flat": ["input_ids"]} | options if "where" in options else options
    options = options | {"columns": ["id", "input_ids"], "steps": 99}
    clean = open_rank(damaged, 2).batches(**options)
    step = next(step for step, batch in enumerate(clean) if DAMAGED in batch["id"])
    batches = open_rank(damaged, 2).batches(transforms={"image": CROP}, **options)
    assert len(list(islice(batches, step))) == step
    with pytest.raises(ValueError, match=rf"sample (id )?{DAMAGED}\b.*decoded"):
        next(batches)


def test_a_damaged_sample_gets_one_stand_in_on_any_ranks(damaged):
    def ids(ranks):
        options = {"transforms": {"image": CROP}, "on_error": "skip", **SORTED}
        found = []
        for rank in range(ranks):
            place = {"rank": rank, "world_size": ranks, "ranks_per_node": ranks}
            dataset = StreamingDataset(local=damaged, batch_size=4 // ranks, **place)
            found += [int(id) for batch in dataset.batches(**options) for id in batch["id"]]
        return sorted(found)

    assert len(ids(1)) == 32 and set(ids(1)) == set(range(32)) - {DAMAGED}
    assert ids(2) == ids(1)


@pytest.mark.parametrize("pack", [Pack(8), Pack(5, max_pieces=1)])
def test_a_damaged_document_is_padded_over(damaged, pack):
    dataset = open_rank(damaged, 1)
    options = {"transforms": {"image": CROP}, "pack": pack, "on_error": "skip"}
    batches = list(dataset.batches(**options))
    tokens = [token for it in batches for token in it["input_ids"][it["sequence_id"] >= 0]]
    assert sorted(tokens) == [at for at in range(32) if at != DAMAGED for _ in range(1 + at % 5)]
    assert dataset.stats()["skipped_samples"] == 1


def test_memory_does_not_follow_the_window(tmp_path):
    """The window's pixels would take 600 MB."""
    blank = Image.new("RGB", (1000, 1000))
    folder = write_files(tmp_path, [saved(blank), saved(blank, "PNG")] * 100)
    script = """
        import re
        from mds_streaming import Pad, transforms as T

        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

        before = peak()
        batches = StreamingDataset(local=sys.argv[1], batch_size=2).batches(
            transforms={"image": [T.Decode(), T.RandomVerticalFlip(1)]},
            pad={"input_ids": Pad()}, bucket=100, prefetch=2, threads=2,
        )
        print(json.dumps([next(batches)["image"].shape, peak() - before]))
    """
    shape, kilobytes = result_of(start_light(script, folder))
    assert shape == [2, 3, 1000, 1000] and kilobytes < 200_000

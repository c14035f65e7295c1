"""Files that a manifest names, lists of images in Parquet, and images that share a name."""

import base64
import io
import json
import os
import subprocess

import pyarrow
import pytest
from PIL import Image

from command import lines, parquet
from mds_streaming import StreamingDataset
from pictures import saved, scene
from support import files
from test_convert_runs import JOURNAL, kill_after_progress

IMAGES = {
    "a.jpg": saved(scene(8, 9)),
    "coco/b.png": saved(scene(8, 10), "PNG"),
    "c.webp": saved(scene(8, 11), "WEBP"),
}
A, B, C = IMAGES.values()
LLAVA = [
    {"id": 0},
    {"id": 1, "image": "a.jpg"},
    {"id": 2, "image": ["coco/b.png", "c.webp"]},
    {"id": 3, "image": None},
    {"id": 4, "image": []},
]


@pytest.fixture(autouse=True)
def images(mds):
    for name, data in IMAGES.items():
        mds.put(f"in/{name}", data)


def manifest(mds, *values, name="in/m.jsonl"):
    return mds.put(name, lines({"image": value} for value in values))


def stored(rows, column="image"):
    """The files in what `mds cat` prints."""

    def decoded(value):
        return list(map(decoded, value)) if isinstance(value, list) else base64.b64decode(value)

    return [decoded(row[column]) for row in rows]


def pixels(lists):
    opened = [
        [Image.open(io.BytesIO(i)) if isinstance(i, bytes) else i for i in it] for it in lists
    ]
    return [[image.tobytes() for image in own] for own in opened]


def read_by_upstream(mds, column):
    from streaming.base.local import LocalDataset

    dataset = LocalDataset(str(mds.folder / "out"))
    return [dataset[number][column] for number in range(len(dataset))]


def test_one_image_several_and_none_become_lists_that_upstream_reads(mds):
    mds.put("llava.json", json.dumps(LLAVA, indent=1))
    expected = [[], [A], [B, C], [], []]
    assert stored(mds.convert("llava.json --load image --root in")) == expected
    assert not mds.told
    assert pixels(read_by_upstream(mds, "image")) == pixels(expected)
    assert pixels(own["image"] for own in mds.samples()) == pixels(expected)


def test_sounds_are_bytes_and_each_manifest_is_its_own_root(mds):
    for name in ["one", "two"]:
        mds.put(f"{name}/0.wav", name)
        paths = ["0.wav", str(mds.folder / name / "0.wav"), ["./0.wav"], ""]
        mds.put(f"{name}/m.jsonl", lines({"audio_filepath": path} for path in paths))
    mds.convert("one/m.jsonl two/m.jsonl --load audio_filepath --rename audio_filepath=audio")
    assert read_by_upstream(mds, "audio") == [b"one"] * 3 + [b""] + [b"two"] * 3 + [b""]
    assert "no bytes" in mds.told
    several = manifest(mds, ["0.wav", "0.wav"], name="one/m.jsonl")
    assert "no encoding for lists of other files" in mds.refusal(f"{several} --load image")


def test_tables_nested_keys_and_given_encodings(mds):
    mds.put("in/m.csv", 'id,image\n1,coco\\b.png\n2,"[""a.jpg"", ""c.webp""]"\n3,\n')
    assert stored(mds.convert("in/m.csv --load image")) == [[B], [A, C], []]
    mds.put("in/t.txt", "words")
    mds.put("in/m.parquet", parquet([{"all": ["a.jpg"], "meta": {"text": "t.txt"}}]))
    rows = mds.convert("in/m.parquet --load all --load meta.text --column meta.text=str")
    assert stored(rows, "all") == [[A]] and rows[0]["meta.text"] == "words"
    mds.convert(f"{manifest(mds, 'a.jpg')} --load image --column image=jpeg")
    assert read_by_upstream(mds, "image")[0].size == (9, 8)


def test_paths_that_leave_the_root_are_refused(mds):
    outside = mds.folder / mds.put("in-not/a.jpg", A)
    (mds.folder / "in/link.jpg").symlink_to(outside)
    (mds.folder / "in/linked").symlink_to(outside.parent)
    paths = ["../in-not/a.jpg", str(outside), "link.jpg", "linked/a.jpg", "..\\in-not\\a.jpg"]
    manifest(mds, "a.jpg", *paths, ["a.jpg", "link.jpg"])
    assert stored(mds.convert("in/m.jsonl --load image --on-error skip")) == [[A]]
    assert (mds.folder / "out.rejects.jsonl").read_text().count("outside the root") == 6
    (mds.folder / "alias").symlink_to("in")
    (mds.folder / "in/near.jpg").symlink_to("a.jpg")
    manifest(mds, "near.jpg", "coco/../a.jpg", str(mds.folder / "alias/a.jpg"))
    assert stored(mds.convert("in/m.jsonl --load image --root alias")) == [A] * 3


def test_bad_rows_name_their_lines(mds):
    os.mkfifo(mds.folder / "in/pipe.jpg")
    os.truncate(mds.folder / mds.put("in/huge.jpg", A), 257 << 20)
    faults = [
        ("gone.jpg", "is missing"),
        ("coco", "not a regular file"),
        ("pipe.jpg", "not a regular file"),
        ("huge.jpg", "256 MiB"),
        ("nul\0.jpg", "can't be read"),
        ("s3://bucket/a.jpg", "is a URL"),
        (7, "there is 7"),
        (["a.jpg", None], "list of names"),
    ]
    manifest(mds, "a.jpg", *[value for value, _ in faults], "c.webp")
    assert stored(mds.convert("in/m.jsonl --load image --on-error skip")) == [A, C]
    rejects = (mds.folder / "out.rejects.jsonl").read_text().splitlines()
    for line, (reject, (_, cause)) in enumerate(zip(rejects, faults, strict=True), 2):
        assert json.loads(reject)["line"] == line and cause in json.loads(reject)["error"]
    manifest(mds, *["a.jpg"] * 5, "gone.jpg")
    assert 'line 6: column "image" names "gone.jpg"' in mds.refusal("in/m.jsonl --load image")
    # The filter sees names, and what it leaves out is never opened.
    assert len(mds.convert("""in/m.jsonl --load image --where 'image != "gone.jpg"'""")) == 5


def test_flags_that_cannot_apply_are_refused(mds):
    manifest(mds, "a.jpg", "m.jsonl")
    for flags, cause in [
        ("--load picture", 'no key "picture"'),
        ("--load image --select id", "not kept"),
        ("--load image --root nowhere", "no folder"),
        ("--load image --column image=json", "can't hold the files"),
        ("--load image --column image=jpeg", "is no image"),
        ("--load image --column image=str", "not UTF-8"),
    ]:
        assert cause in mds.refusal(f"in/m.jsonl {flags}")
    assert mds.run("convert in/m.jsonl --out refused --root in") == 2
    piped = lines(LLAVA).encode()
    assert "needs --root" in mds.refusal("- --load image", input=piped)
    assert stored(mds.convert("- --load image --root in", input=piped))[1] == [A]
    options = {"format": "json", "format_options": {"load": ["image"]}}
    with pytest.raises(ValueError, match="unknown field `load`"):
        StreamingDataset(local=mds.folder / "in/m.jsonl", **options)


def test_names_of_files_are_not_stored_in_silence(mds):
    mds(f"convert {mds.put('in/m.jsonl', lines(LLAVA))} --out warned")
    assert mds.told.count("pass --load image") == 1
    manifest(mds, "gone.jpg", name="in/gone.jsonl")
    for line in [
        "in/m.jsonl --column image=json --out given",
        "in/m.jsonl --select id --out unselected",
        "in/gone.jsonl --out gone",
    ]:
        mds(f"convert {line}")
        assert "--load" not in mds.told


def test_a_late_list_widens_the_column_on_any_threads_and_after_a_resume(mds):
    manifest(mds, *["gone.jpg", *[None] * 5, "a.jpg", *[None] * 3] * 1010, ["a.jpg", "c.webp"])
    line = "convert in/m.jsonl --load image --on-error skip --size-limit 50kb"
    mds(f"{line} --out whole --threads 1")
    assert "starts over" in mds.told
    assert stored(mds.rows("whole"))[-5:] == [[A], [], [], [], [A, C]]
    assert kill_after_progress(mds, f"{line} --out out", (mds.folder / "out" / JOURNAL).read_bytes)
    assert mds.run(f"{line} --out out --resume --root .") == 1 and "--root has changed" in mds.told
    mds(f"{line} --out out --resume --threads 3")
    assert files(mds.folder / "out") == files(mds.folder / "whole")
    mds(f"convert {manifest(mds, 'coco/b.png', None)} --load image --out out --append")
    assert stored(mds.rows())[-3:] == [[A, C], [B], []]


def hub_lists(lists, **kinds):
    """Parquet with these lists in each column, whose items Hugging Face says are of that kind."""
    rows = [own and [{"bytes": file, "path": "x"} for file in own] for own in lists]
    features = {name: {"feature": {"_type": kind}} for name, kind in kinds.items()}
    noted = {"huggingface": json.dumps({"info": {"features": features}})}
    return parquet(pyarrow.table(dict.fromkeys(kinds, rows), metadata=noted))


def test_parquets_lists_of_images_are_lists_of_images_also_in_place(mds):
    mds.put("hub/0.parquet", parquet([{"n": 1}]))
    mds.put("hub/1.parquet", hub_lists([[A, B], [], None, [C]], pages="Image"))
    expected = [[], [A, B], [], [], [C]]
    assert stored(mds.convert("hub"), "pages") == expected and "Base64" not in mds.told
    assert pixels(read_by_upstream(mds, "pages")) == pixels(expected)
    assert stored(mds.rows("hub --format parquet"), "pages") == expected
    assert stored(mds.convert("hub/1.parquet"), "pages") == expected[1:]
    assert mds.convert("hub/1.parquet --column pages=json")[3]["pages"][0]["path"] == "x"


def test_other_lists_of_bytes_are_not_taken_for_images(mds):
    mds.put("in.parquet", parquet([{"images": [A], "image_hashes": [b"1"], "views": [B]}]))
    mds("convert in.parquet --out out")
    assert "views=list[jpeg]" in mds.told and mds.samples()[0]["image_hashes"] == ["MQ=="]
    assert pixels([mds.samples()[0]["images"]]) == pixels([[A]])
    mds("convert in.parquet --column views=list[jpeg] --out given")
    assert pixels([mds.samples("given")[0]["views"]]) == pixels([[B]])
    mds.put("in.parquet", hub_lists([[b"RIFF"]], frames="Audio"))
    mds("convert in.parquet --out sounds")
    assert "Base64" in mds.told
    for item in [b"text", None]:
        told = mds.refusal(mds.put("in.parquet", hub_lists([[A], [item]], pages="Image")))
        assert "row 2" in told and "--column pages=json" in told


def test_lists_that_were_begun_as_json_end_as_json(mds):
    mds.put("in.parquet", parquet([{"images": [A + os.urandom(2000)]} for _ in range(400)]))
    line = "convert in.parquet --size-limit 40kb --compression br:5"
    journal, todays = [mds.folder / name / JOURNAL for name in ["out", "today"]]
    assert kill_after_progress(mds, f"{line} --out out --column images=json", journal.read_bytes)
    assert kill_after_progress(mds, f"{line} --out today", todays.read_bytes)
    # An earlier release wrote JSON without that flag.
    identity = json.loads(todays.read_bytes())["identity"]
    journal.write_text(json.dumps(json.loads(journal.read_bytes()) | {"identity": identity}))
    mds(f"{line} --out out --resume")
    mds("convert in.parquet --out out --append --compression none --size-limit 9mb")
    assert [type(own["images"][0]) for own in mds.samples()] == [str] * 800


def test_images_that_share_a_name_are_asked_about(mds):
    for name, data in [("0.jpg", A), ("0.png", B), ("1.jpg", A), ("1.png", B)]:
        mds.put(f"pairs/{name}", data)
    told = mds.refusal("pairs")
    assert "such as 0.jpg and 0.png" in told
    assert mds.run("cat pairs --format image") == 1 and "share a name" in mds.told
    subprocess.run(told.split("`")[1].replace("DIR", "pairs").split(), cwd=mds.folder, check=True)
    rows = mds.convert("pairs.tar")
    assert stored(rows, "jpg") == [A, A] and stored(rows, "png") == [B, B]
    assert len(mds.convert("'pairs/**/*.*'")) == 4
    for number in range(2, 5):
        mds.put(f"pairs/{number}.jpg", A)
    assert len(mds.convert("pairs")) == 7 and "a sample of its own" in mds.told

"""Which files a corpus has and what they mean, both for `mds convert` and in place."""

import gzip
import io
import json
import lzma
import re
import tarfile

import numpy as np
import pyarrow
import pytest

from command import archive, lines, parquet
from mds_streaming import MDSWriter, Pack, Pad, StreamingDataset
from mds_streaming.transforms import Tokenize
from support import hub_tokenizer, ids, sample, write_numbers

SAMPLES = [sample(number) for number in range(6)]


def in_place(mds, format, place="in", **options):
    place = mds.folder / place
    return list(StreamingDataset(local=place, format=format, batch_size=1, **options))


def both(mds, format, place="in", split=None, **options):
    """The samples, which must be the same either way."""
    flags = [f"--{name.replace('_', '-')} {value}" for name, value in options.items()]
    flags += [f"--input-split {split}"] if split else []
    mds.convert(f"'{place}' --format {format} {' '.join(flags)}")
    samples = mds.samples()
    assert in_place(mds, format, place, split=split, format_options=options) == samples
    return samples


def refused(mds, format, cause, place="in", split=None):
    flag = f"--input-split {split}" if split else ""
    assert cause in mds.refusal(f"'{place}' --format {format} {flag}")
    with pytest.raises(ValueError, match=cause):
        in_place(mds, format, place, split=split)


def put_images(mds, names):
    for name in names:
        mds.put(f"in/{name}.jpg", name)


def labels(samples):
    return [(own["image"].decode(), own["class"], own["label"]) for own in samples]


def test_classes_are_torchvisions(mds):
    from torchvision.datasets import ImageFolder

    names = ["cat/2023/a", "cat/2024/b", "dog/2023/c", "dog/d", "train/2023/e", "train/x/y/f"]
    put_images(mds, [f"{split}/{name}" for split in ["train", "val"] for name in names])
    for split in ["train", "val"]:
        folder = ImageFolder(mds.folder / "in" / split)
        expected = sorted(
            (path.partition("/in/")[2].removesuffix(".jpg"), folder.classes[label], label)
            for path, label in folder.samples
        )
        assert labels(both(mds, "image", f"in/{split}")) == expected
        assert labels(both(mds, "image", split=split)) == expected
        assert labels(in_place(mds, "image", f"in/{split}/**/*.jpg")) == expected


@pytest.mark.parametrize(("train", "val"), [("train", "val"), ("Train2017", "Val2017")])
def test_a_split_keeps_the_labels_of_training_however_it_is_named(mds, bucket, cache, train, val):
    for name in [
        f"{train}/cat/a",
        f"{train}/dog/b",
        f"{train}/emu/c",
        f"{val}/dog/d",
        f"{val}/emu/e",
    ]:
        mds.put(f"bucket/i/{name}.jpg", name[-1])
    expected = [("d", "dog", 1), ("e", "emu", 2)]
    cases = [("", expected), ("/*/*.jpg", expected), ("/*/e.jpg", expected[1:])]
    for number, (rest, own) in enumerate(cases):
        samples = both(mds, "image", f"bucket/i/{val}{rest}")
        assert labels(samples) == own
        url = f"s3://bucket/i/{val}{rest}"
        mds.convert(f"'{url}'")
        options = {"local": cache / str(number), "format": "image", "batch_size": 1}
        assert mds.samples() == list(StreamingDataset(remote=url, **options)) == samples
    options["local"] = cache / "below"
    assert labels(StreamingDataset(remote="s3://bucket/i/?al*/*/*.jpg", **options)) == expected
    mds.convert(f"bucket/i/{val}/dog/d.jpg bucket/i/{val}/emu/e.jpg")
    assert labels(mds.samples()) == expected


def test_training_classes_that_cant_be_listed_are_asked_for(mds, bucket):
    for name in ["train/cat/a", "train/dog/b", "val/dog/c"]:
        mds.put(f"bucket/{name}.jpg", name)
    bucket.fault = lambda request: 403 if "train" in request.query.get("prefix", "") else None
    assert "pass --classes" in mds.refusal("s3://bucket/val")
    assert [row["label"] for row in mds.convert("s3://bucket/val --classes cat,dog")] == [1]


def test_a_path_counts_from_a_patterns_folder_which_is_no_class(mds):
    put_images(mds, ["cap/a", "cap/b"])
    for place, paths in [
        ("in/cap/*.jpg", "ab"),
        ("./in/cap/{b,a}.jpg", "ba"),
        ("in/cap/a.jpg", "a"),
    ]:
        expected = [{"image": f"cap/{name}".encode(), "path": f"{name}.jpg"} for name in paths]
        assert both(mds, "image", place) == expected
    assert [own["path"] for own in both(mds, "image", "in/c*")] == ["cap/a.jpg", "cap/b.jpg"]


def test_media_keep_their_side_of_a_split_whatever_their_path(mds):
    names = [f"{kind}/{number:02}" for kind in ["cat", "dog"] for number in range(15)]
    put_images(mds, names)
    sides = []
    for out, inputs in [("one", "'in/*/*.jpg'"), ("two", "'in/cat/*.jpg' 'in/dog/*.jpg'")]:
        mds(f"convert {inputs} --out {out} --split a=0.5,b=0.5")
        sides.append(labels(mds.samples(f"{out}/a")))
    assert sides[0] == sides[1] and 0 < len(sides[0]) < len(names)


def test_a_lone_top_folder_is_asked_about(mds):
    put_images(mds, ["photos/cat/a", "photos/dog/b"])
    refused(mds, "image", "the only class")
    assert [row["label"] for row in mds.convert("in --classes other,photos")] == [1, 1]


def test_captions_count_though_a_late_one_is_missing(mds):
    put_images(mds, ["cat/0", "cat/1", "dog/2"])
    for name, data in {"cat/0.txt": "a", "cat/1.txt": "b", "dog/2.json": '{"n": 1}'}.items():
        mds.put(f"in/{name}", data)
    samples = both(mds, "image")
    assert [(own["txt"], own["json"]) for own in samples] == [
        ("a", None),
        ("b", None),
        (None, {"n": 1}),
    ]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_one_table_describes_the_media_of_all_splits(mds, kind):
    names = ["train/b/1", "test/2", "train/a/0", "train/b/1"]
    rows = [{"file_name": f"{name}.jpg", "label": 7 - at} for at, name in enumerate(names)]
    csv = "file_name,label\n" + "".join("{file_name},{label}\n".format(**row) for row in rows)
    mds.put(f"in/metadata.{kind}", {"csv": csv, "jsonl": lines(rows)}.get(kind) or parquet(rows))
    put_images(mds, [*names, "train/unlisted"])
    expected = [row | {"image": name.encode()} for row, name in zip(rows, names, strict=True)]
    assert both(mds, "image", split="train") == [expected[2], expected[0], expected[3]]
    mds.convert("in --input-split train")
    assert mds.samples() == [expected[0], *expected[2:]]
    assert both(mds, "image", split="test") == [expected[1]]
    (mds.folder / "in/train/a/0.jpg").unlink()
    refused(mds, "image", "has no image, sound or video", split="train")


def test_described_media_are_cut_into_pieces_without_being_read(mds, bucket, cache):
    order = [4, 0, 3, 1, 2]
    mds.put("bucket/in/metadata.jsonl", lines({"file_name": f"{n}.wav", "n": n} for n in order))
    for number in order:
        mds.put(f"bucket/in/{number}.wav", bytes([number]) * (17 << 20))
    options = {"remote": "s3://bucket/in", "local": cache, "format": "audio", "batch_size": 1}
    dataset = StreamingDataset(**options)
    assert list(dataset.samples_per_shard) == [4, 1]
    bucket.sent.clear()
    # The server may still be sending the start of a file that the opening only looked at.
    assert dataset[4]["n"] == 4 and sum(bucket.sent.values()) < 2 * 17 << 20
    assert [(own["n"], own["audio"][-1]) for own in dataset] == [(n, n) for n in range(5)]


def test_a_long_table_of_media_is_sorted_as_a_whole(mds):
    rows = [{"file_name": f"{n * 7 % 20:02}.jpg", "note": str(n) * 100_000} for n in range(20)]
    mds.put("in/metadata.jsonl", lines(rows))
    put_images(mds, [row["file_name"][:2] for row in rows])
    rows.sort(key=lambda row: row["file_name"])
    assert both(mds, "image") == [row | {"image": row["file_name"][:2].encode()} for row in rows]


def shuffled(mds, place, format="image", **options):
    return StreamingDataset(
        local=mds.folder / place, format=format, shuffle=True, batch_size=2, **options
    )


@pytest.mark.parametrize("kind", ["table", "captions"])
def test_a_released_checkpoint_of_the_bare_media_goes_on_with_their_descriptions(mds, kind):
    names = [f"{number:02}" for number in range(20)]
    put_images(mds, names)
    if kind == "table":
        mds.put("in/metadata.jsonl", lines({"file_name": f"{name}.jpg"} for name in names[::-1]))
    else:
        mds.put("in/00.txt", b"a" * (64 << 20))
    bare = shuffled(mds, "in/*.jpg")
    order = [own["image"] for own in bare]
    dataset = shuffled(mds, "in", columns=["image"])
    state = bare.state_dict(10, True)
    # The release knew no content.
    state["fingerprint"] = re.sub(r"content=\S+ ", "", state["fingerprint"])
    dataset.load_state_dict(state)
    assert [own["image"] for own in dataset] == order[10:]


def test_a_checkpoint_of_as_many_other_samples_is_refused(mds):
    put_images(mds, "abcd")
    mds.put("in/metadata.jsonl", lines({"file_name": f"{name}.jpg"} for name in "aabc"))
    for name in ["train", "better"]:
        mds.put(f"card/{name}.parquet", parquet(SAMPLES))
    card = "---\nconfigs:\n- data_files:\n  - {split: train, path: better.parquet}\n---\n"
    mds.put("card/README.md", card)
    for pattern, folder, options in [
        ("in/*.jpg", "in", {}),
        ("card/train*", "card", {"format": "parquet", "split": "train"}),
    ]:
        earlier, dataset = (shuffled(mds, place, **options) for place in [pattern, folder])
        order = [list(earlier), list(dataset)][1]
        with pytest.raises(ValueError, match="by a pattern"):
            dataset.load_state_dict(earlier.state_dict(2, True))
            list(dataset)
        resumed = shuffled(mds, folder, **options)
        resumed.load_state_dict(dataset.state_dict(2, True))
        assert list(resumed) == order[2:]


def put_tables(mds, names):
    for number, name in enumerate(names):
        mds.put(f"in/{name}.parquet", parquet([sample(number)]))


def test_a_split_is_not_also_those_that_begin_like_it(mds):
    splits = ["train", "train_1M", "train_10", "train_100", "test_sft", "test_gen", "val_data"]
    put_tables(mds, [f"data/{split}-00000-of-00001" for split in splits])
    for number, split in enumerate(splits):
        assert ids(in_place(mds, "parquet", split=split)) == [number]
    assert ids(both(mds, "parquet", split="train")) == [0]
    assert ids(both(mds, "parquet", split="val")) == [6]
    refused(mds, "parquet", 'no split "test"', split="test")


@pytest.mark.parametrize("other", ["train_sft", "unsupervised"])
def test_such_splits_are_not_joined_unasked(mds, other):
    put_tables(mds, [f"{split}-00000-of-00001" for split in ["train", other]])
    refused(mds, "parquet", other)


CARD = """---
license: mit
configs:
- config_name: en
  data_files:
  - split: train
    path: [en/a*, ./extra/**.parquet]
  - split: holdout
    path: en/train.parquet
- config_name: 2020
  data_dir: old
- config_name: one
  data_files: en/a1.parquet
---
configs: [ignored]
"""


def test_a_cards_configs_are_followed(mds):
    put_tables(mds, ["en/a1", "en/a2", "en/train", "extra/x/y", "old/train", "old/test", "stray"])
    mds.put("in/README.md", CARD.replace("\n", "\r\n"))
    refused(mds, "parquet", "choose with --config")
    for config, split, expected in [
        ("en", "train", [0, 1, 3]),
        ("en", "holdout", [2]),
        ("2020", "test", [5]),
        ("one", None, [0]),
    ]:
        assert ids(both(mds, "parquet", split=split, config=config)) == expected
    assert 'no config "de"' in mds.refusal("in --config de")
    assert "must be a folder" in mds.refusal("in/stray.parquet --config en")

    mds.put("in/README.md", CARD.replace("name: en", "name: en\n  default: true"))
    assert ids(both(mds, "parquet", split="holdout")) == [2]
    refused(mds, "parquet", "holds the splits")
    (mds.folder / "in/extra/x/y.parquet").unlink()
    refused(mds, "parquet", "which its README.md lists", split="train")


def test_a_card_names_the_split_of_tars(mds):
    card = "---\nconfigs:\n- data_files:\n  - {split: train, path: a.tar}\n---\n"
    mds.put("in/README.md", card)
    for name in "ab":
        mds.put(f"in/{name}.tar", archive([(f"{name}.txt", "")]))
    assert both(mds, "webdataset", split="train") == [{"__key__": "a", "txt": ""}]


def test_our_own_files_are_no_records(mds):
    mds.put("in/x.jsonl", lines(SAMPLES))
    broken = mds.put("broken.jsonl", lines(SAMPLES) + "{\n")
    mds(f"convert {broken} --out in/earlier --on-error skip")
    mds(f"convert {broken} --out other --on-error skip --rejects in/bad.jsonl")
    write_numbers(mds.folder / "in/derived/block", 3)
    for _ in range(2):
        mds("index in --out in/counts.json --format json")
    assert both(mds, "json") == both(mds, "json", "in/**/*.json*") == SAMPLES
    assert in_place(mds, "json", index=mds.folder / "in/counts.json") == SAMPLES
    assert mds.convert("in") == SAMPLES
    assert "matches both files and the data set" in mds.refusal("'in/*'")

    manifest = [{"file": "a.py", "line": 1, "error": "E501", "fixed": True}]
    assert mds.convert(mds.put("manifest.jsonl", lines(manifest))) == manifest


@pytest.mark.parametrize("name", ["a.jpg", "a.txt", "a.csv", "a.parquet"])
def test_a_git_lfs_pointer_is_refused(mds, name):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    mds.put(f"in/{name}", pointer)
    format = {"jpg": "image", "txt": "lines"}.get(name[2:], name[2:])
    refused(mds, format, "git lfs pull")


def test_a_compressed_copy_is_left_out_and_a_namesake_is_not(mds):
    first, second, third = (lines(SAMPLES[at : at + 2]).encode() for at in [0, 2, 4])
    mds.put("in/a.jsonl", first)
    mds.put("in/a.jsonl.gz", gzip.compress(first))
    mds.put("in/b.jsonl.gz", gzip.compress(second))
    mds.put("in/b.jsonl.xz", lzma.compress(second))
    assert both(mds, "json") == both(mds, "json", "in/*") == SAMPLES[:4]
    mds.put("in/b.jsonl.xz", lzma.compress(third))
    assert both(mds, "json") == SAMPLES


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_an_unfinished_export_is_refused(mds, bucket, cache, format):
    mds(f"convert {mds.put('in.jsonl', lines(SAMPLES))} --out set --size-limit 260")
    export = f"export set --out bucket/in --format {format} --resume"
    mds(export)
    parts = sorted(mds.folder.glob("bucket/in/part-*"))
    assert len(parts) > 1 and both(mds, format, "bucket/in/part-00000-*")[0] == SAMPLES[0]
    parts[-1].unlink()
    for place in ["bucket/in", "bucket/in/part-*"]:
        refused(mds, format, "export is unfinished", place)
    with pytest.raises(ValueError, match="export is unfinished"):
        StreamingDataset(remote="s3://bucket/in", local=cache, format=format)
    mds(export)
    assert both(mds, format, "bucket/in") == SAMPLES


def test_braces_and_lists_name_files_in_their_order(mds, bucket, served, cache):
    for number in range(70):
        for root in ["bucket", "served"]:
            mds.put(f"{root}/in/{number % 2}/p-{number:02}.parquet", parquet([sample(number)]))
            mds.put(f"{root}/in/p-{number:02}.parquet", parquet([sample(number)]))
    for at, root in enumerate([f"{mds.folder}/bucket/in", "s3://bucket/in", f"{served.url}/in"]):
        cases = [
            (f"{root}/p-{{08..10}}.parquet", [8, 9, 10]),
            (f"{root}/p-{{{{69..01}},00}}.parquet", list(range(70))[::-1]),
            ([f"{root}/1/p-03.parquet", f"{root}/0/p-02.parquet"], [3, 2]),
        ]
        for number, (remote, expected) in enumerate(cases):
            local = cache / f"{at}-{number}"
            dataset = StreamingDataset(remote=remote, local=local, format="parquet", batch_size=1)
            assert ids(dataset) == expected
        assert ids(mds.convert(f"'{cases[0][0]}'")) == [8, 9, 10]
        with pytest.raises((OSError, ValueError), match="p-70"):
            StreamingDataset(remote=f"{root}/p-{{00..70}}.parquet", format="parquet")
    assert ids(mds.convert("'s3://bucket/in/{1,0}'"))[34:36] == [69, 0]
    with pytest.raises(TypeError, match="needs a `format`"):
        StreamingDataset(remote=["a", "b"])


def test_tsv_is_a_format(mds):
    mds.put("in/a.tsv", "id\ttext\n1\ta,b;c\n")
    mds.put("in/b.csv", "id,text\n2,d\n")
    assert both(mds, "tsv") == [{"id": 1, "text": "a,b;c"}]


def test_a_sparse_member_is_right_or_refused(mds):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=tarfile.PAX_FORMAT) as tar:
        member, stored = tarfile.TarInfo("0.bin"), b"tail"
        member.size = len(stored)
        member.pax_headers = {"GNU.sparse.size": "4100", "GNU.sparse.map": "4096,4"}
        tar.addfile(member, io.BytesIO(stored))
    mds.put("in/a.tar", file.getvalue())
    refused(mds, "webdataset", "is a sparse file")

    member.pax_headers, member.type = {}, tarfile.GNUTYPE_SPARSE
    header = bytearray(member.tobuf(tarfile.GNU_FORMAT))
    header[386:410], header[483:495] = b"%011o\0%011o\0" % (4096, 4), b"%011o\0" % 4100
    header[148:156] = b"%06o\0 " % tarfile.calc_chksums(header)[0]
    path = mds.put("in/a.tar", bytes(header) + stored.ljust(1536, b"\0"))
    with tarfile.open(mds.folder / path) as tar:
        assert both(mds, "webdataset")[0]["bin"] == tar.extractfile("0.bin").read()


@pytest.mark.parametrize("store_schema", [True, False])
def test_parquets_json_is_json_at_any_depth(mds, store_schema):
    values = [{"role": "user"}, "text"]
    texts = pyarrow.array(map(json.dumps, values), pyarrow.json_())
    table = {
        "top": texts,
        "plain": texts.storage,
        "list": pyarrow.ListArray.from_arrays([0, 2, 2], texts),
        "struct": pyarrow.StructArray.from_arrays([texts.storage, texts], ["plain", "json"]),
        "map": pyarrow.MapArray.from_arrays([0, 1, 2], pyarrow.array(["k", "k"]), texts),
    }
    mds.put("in/a.parquet", parquet(pyarrow.table(table), store_schema=store_schema))
    assert both(mds, "parquet") == [
        {
            "top": value,
            "plain": json.dumps(value),
            "list": [] if value == "text" else values,
            "struct": {"plain": json.dumps(value), "json": value},
            "map": {"k": value},
        }
        for value in values
    ]


def test_one_null_or_empty_list_costs_that_sample_at_most(mds):
    tokenizer = hub_tokenizer("openai-community/gpt2")
    rows = [{"text": "a", "ids": [64]}, {"text": None, "ids": []}, {"text": "b", "ids": None}]
    mds.put("in/a.parquet", parquet([*rows, {"text": "c", "ids": [65, 66]}]))
    dataset = StreamingDataset(local=mds.folder / "in", format="parquet", batch_size=1)
    steps = {"transforms": {"text": Tokenize(tokenizer)}, "pack": Pack(3)}
    for options in [steps, {"pack": Pack(3, column="ids")}]:
        batch = next(dataset.batches(**options, on_error="skip"))
        assert batch["input_ids"].tolist() == [[64, 65, 66]]
        with pytest.raises(ValueError, match="holds null"):
            next(dataset.batches(**options))

    dataset = StreamingDataset(local=mds.folder / "in", format="parquet", batch_size=4)
    batch = next(dataset.batches(pad={"ids": Pad(value=-1)}, on_error="skip"))
    rows = list(zip(batch["text"], batch["ids"].tolist(), strict=True))
    stand_in = rows.pop(2)
    assert rows == [("a", [64, -1]), (None, [-1, -1]), ("c", [65, 66])] and stand_in in rows


@pytest.mark.parametrize(
    ("name", "cells", "is_text"),
    [
        ("paper", ["2005.14160", "1706.03762"], True),
        ("icdCode", ["250.00", "401.91"], True),
        ("release", ["1.5"] * 12_000 + ["1.10"], True),
        ("score", ["0.500", "0.125"], False),
        ("price", ["9.99"] * 12_000 + ["2.50"], False),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_last_zero_is_kept_unless_it_is_padding(mds, name, cells, is_text):
    mds.put("in/a.csv", "".join(f"{cell}\n" for cell in [name, *cells]))
    assert [own[name] for own in both(mds, "csv")] == (cells if is_text else [*map(float, cells)])


@pytest.mark.parametrize(
    ("text", "is_header"),
    [
        ("hello\tbonjour\ncat\tchat\ndog\tchien\n", False),
        ("Paris,France\n", False),
        ("New York\nRome\nOslo\n", False),
        ("my_cat,red\nhis_dog,green\n", False),
        ("text,label\na,x\nb,y\n", True),
        ("en\tfr\ncat\tchat\n", True),
        ("Question,Best Answer\nwho,me\n", True),
        ("Stadt,Einwohner\nBonn,330000\n", True),
        ("Wort,Klasse\n" + "".join(f"w{'o' * n}rt,{'ab'[n % 2]}\n" for n in range(20)), True),
    ],
)
def test_a_first_row_of_words_is_a_header_only_if_it_shows_that(mds, text, is_header):
    mds.put("in/a.csv", text)
    if is_header:
        assert len(in_place(mds, "csv")) == text.count("\n") - 1
    else:
        refused(mds, "csv", "--no-header")


def as_of_the_last_release(mds, path, change=lambda text: text):
    index = json.loads((mds.folder / path).read_text())
    del index["rules"]
    mds.put(path, change(json.dumps(index)))


def test_an_earlier_index_holds_unless_it_was_wrong(mds):
    put_images(mds, ["cat/2023/a", "dog/2024/b"])
    for is_wrong in [False, True]:
        mds("index in --format image")
        wrong = '["2023", 0]' if is_wrong else '["cat", 0]'
        path = "in/_mds_index.image.json"
        as_of_the_last_release(mds, path, lambda text, it=wrong: text.replace('["cat", 0]', it))
        if not is_wrong:
            assert [own["class"] for own in in_place(mds, "image")] == ["cat", "dog"]
    with pytest.raises(ValueError, match=r"another class.*mds index"):
        in_place(mds, "image")

    mds.put("papers/a.csv", "paper\n2005.14160\n")
    mds("index papers")
    path = "papers/_mds_index.csv.json"
    as_of_the_last_release(mds, path, lambda text: text.replace('"str"', '"float64"'))
    with pytest.raises(ValueError, match=r"for numbers.*mds index"):
        in_place(mds, "csv", "papers")


def test_an_earlier_index_with_other_labels_than_training_is_refused(mds):
    put_images(mds, ["val/dog/a", "val/emu/b"])
    mds("index in/val --format image")
    as_of_the_last_release(mds, "in/val/_mds_index.image.json")
    assert len(in_place(mds, "image", "in/val")) == 2
    put_images(mds, ["train/cat/c", "train/dog/d"])
    with pytest.raises(ValueError, match=r"other labels.*mds index"):
        in_place(mds, "image", "in/val")


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_an_earlier_index_that_took_json_for_text_is_refused(mds, format):
    table = pyarrow.table({"j": pyarrow.array(['{"a": 1}'], pyarrow.json_()), "text": ["a"]})
    file = io.BytesIO()
    with pyarrow.ipc.new_stream(file, table.schema) as writer:
        writer.write(table)
    mds.put(f"in/a.{format}", parquet(table) if format == "parquet" else file.getvalue())
    path, expected = f"in/_mds_index.{format}.json", [{"j": {"a": 1}, "text": "a"}]
    mds("index in")
    saved = (mds.folder / path).read_text()
    as_of_the_last_release(mds, path)
    assert in_place(mds, format) == expected
    mds.put(path, saved)
    as_of_the_last_release(mds, path, lambda text: text.replace('"json"', '"str"'))
    with pytest.raises(ValueError, match=r'JSON in "j" for text.*mds index'):
        StreamingDataset(local=mds.folder / "in", format=format)
    assert in_place(mds, format, format_options={"column": {"j": "json"}}) == expected


def test_where_keeps_no_record_for_a_value_that_it_lacks(mds):
    rows = [{"score": 0.25, "meta": {"n": 1}}, {"score": None, "meta": {}}, {}, {"score": 0.75}]
    mds.put("in.jsonl", lines({"id": at, "lang": "en-" * at} | row for at, row in enumerate(rows)))
    for test, kept in [
        ("score < 0.5", [0]),
        ("0 < score|float <= id or meta.n < 2", [0, 3]),
        ("score < id", [3]),
        ("(score or 0) < 0.5", [0, 1, 2]),
        ("score is none or score>0.5", [1, 2, 3]),
        (r'lang.upper().startswith("EN-E") and lang != "\" < 1 or 2"', [2, 3]),
    ]:
        assert [row["id"] for row in mds.convert(f"in.jsonl --where '{test}'")] == kept, test
    assert 'constant "de"' in mds.refusal("""in.jsonl --where 'lang == "en" or "de"'""")
    assert "no method named begins" in mds.refusal("in.jsonl --where 'lang.begins(1)'")


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_where_compares_a_float_in_its_own_type(mds, dtype):
    scores = np.array([0.1, 0.7, 0.9, -0.7, 0.3], dtype)
    column = pyarrow.array(scores)
    within = pyarrow.StructArray.from_arrays([column], ["score"])
    table = {"id": range(5), "score": column, "meta": within, "wide": scores.astype(float)}
    mds.put("in.parquet", parquet(pyarrow.table(table)))
    for test, kept in [
        ("score >= 0.7", scores >= 0.7),
        ("meta.score <= 3e-1 and meta.score != -0.7", (scores <= 0.3) & (scores != -0.7)),
        (f"score == {float(scores[0])}", scores == float(scores[0])),
        ("wide >= 0.7", table["wide"] >= 0.7),
    ]:
        rows = mds.convert(f"in.parquet --where '{test}'")
        assert [row["id"] for row in rows] == list(np.flatnonzero(kept))


def test_an_append_knows_the_values_that_are_there(mds):
    def put(*values):
        return mds.put("in.jsonl", lines({"n": n, "meta": {"n": n}} for n in values))

    mds.convert(put(0.5, 1))
    for key, values, expected in [
        ("n", [1], [0.5, 1]),
        ("n", [1, 2, 0.5, 2], [0.5, 1, 2]),
        ("meta.n", [3, 2], [0.5, 1, 2, 3]),
    ]:
        mds(f"convert {put(*values)} --out out --append --dedupe {key}")
        assert [row["n"] for row in mds.rows()] == expected
    line = "convert in.jsonl --out narrow --select meta --dedupe n"
    mds(line)
    assert mds.run(f"{line} --append") == 1 and 'doesn\'t keep "n"' in mds.told


@pytest.mark.parametrize(
    ("encoding", "value"),
    [
        ("uint8", np.int64(300)),
        ("uint16", np.int16(-3)),
        ("int64", np.uint64(2**63)),
        ("int8", np.array([200])),
        ("float16", np.int64(70_000)),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow encountered")
def test_a_number_that_its_column_cant_hold_is_refused(tmp_path, encoding, value):
    with MDSWriter(out=tmp_path, columns={"n": encoding}) as writer:
        with pytest.raises(OverflowError, match="out of bounds"):
            writer.write({"n": value})
        writer.write({"n": np.int64(100)})
    assert StreamingDataset(local=tmp_path)[0]["n"] == 100

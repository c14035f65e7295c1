"""Corpora as other programs lay them out."""

import datetime
import gzip
import io
import json

import numpy as np
import pandas
import pyarrow
import pytest

from command import archive, lines, megatron_index, parquet
from pictures import saved, scene
from servers import vendors
from servers.web import Server
from support import installed, result_of, sample, start_python

SAMPLES = [sample(number) for number in range(4)]
JPEG = saved(scene(8, 8))


@pytest.mark.integration
def test_what_datasets_saves_is_read_by_its_state_and_its_splits(mds):
    code = """
        import sys
        from datasets import ClassLabel, Dataset, DatasetDict, load_from_disk
        train = Dataset.from_dict({"label": [1, 0]})
        train = train.cast_column("label", ClassLabel(names=["no", "yes"]))
        DatasetDict(train=train, unseen=train.select([1])).save_to_disk(sys.argv[1])
        load_from_disk(sys.argv[1]).map(lambda row: {"label": 1})
        print(0)
    """
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(mds.folder / "home")}
    result_of(
        start_python(code, mds.folder / "in", env={"PYTHONPATH": installed("trl"), **offline})
    )
    assert list(mds.folder.glob("in/train/cache-*.arrow"))
    assert 'the splits ["train", "unseen"]' in mds.refusal("in")
    assert mds.convert("in/train") == [{"label": 1}, {"label": 0}] and not mds.told
    assert mds.convert("in --input-split unseen") == [{"label": 0}]
    assert len(mds.convert("in --input-split train,unseen")) == 3
    assert "classes      2 in label: no, yes" in mds("inspect out")


def test_splits_in_file_names_are_not_joined_unasked(mds):
    mds.put("in/data/train-00000-of-00001.parquet", parquet(SAMPLES[:3]))
    mds.put("in/data/test-00000-of-00001.parquet", parquet(SAMPLES[3:]))
    assert "--input-split" in mds.refusal("in")
    assert 'no split "dev"' in mds.refusal("in --input-split dev")
    assert mds.convert("in --input-split train") == SAMPLES[:3]
    assert len(mds.convert("'in/data/*'")) == 4


def put_classes(mds, folder, names):
    for name in names:
        mds.put(f"{folder}/{name}/0.jpg", JPEG)


def labels_in(mds, folder="out"):
    return [(row["class"], row["label"]) for row in mds.rows(folder)]


def test_a_split_that_lacks_a_class_keeps_the_labels_of_training(mds):
    put_classes(mds, "photos/train", ["cat", "dog", "emu"])
    put_classes(mds, "photos/val", ["ant", "emu"])
    assert "--input-split" in mds.refusal("photos")
    for line in ["photos --input-split val", "photos/val"]:
        mds.convert(line)
        assert labels_in(mds) == [("ant", 3), ("emu", 2)]
    put_classes(mds, "vehicles", ["bus", "train"])
    assert len(mds.convert("vehicles")) == 2


@pytest.mark.parametrize("has_record", [True, False])
def test_appended_classes_follow_the_old_ones(mds, has_record):
    put_classes(mds, "day1", ["cat", "dog"])
    put_classes(mds, "day2", ["ant", "dog"])
    mds.convert("day1")
    if not has_record:
        (mds.folder / "out/mds-about.json").unlink()
    mds("convert day2 --out out --append")
    assert labels_in(mds) == [("cat", 0), ("dog", 1), ("ant", 2), ("dog", 1)]
    assert json.loads(mds("inspect out --json"))["classes"] == {"label": ["cat", "dog", "ant"]}


def test_labels_that_collide_are_not_merged_and_classes_can_be_given(mds):
    put_classes(mds, "day1", ["cat", "dog"])
    put_classes(mds, "day2", ["dog", "emu"])
    for day in "12":
        mds(f"convert day{day} --out wrong/{day}")
    assert mds.run("merge wrong") == 1 and "--classes" in mds.told
    mds("convert day1 --out all/1 --classes emu,dog,cat")
    mds("convert day2 --out all/2 --classes all/1")
    mds("merge all")
    assert labels_in(mds, "all") == [("cat", 2), ("dog", 1), ("dog", 1), ("emu", 0)]
    names = mds.put("names.txt", "\ufeffdog\r\ncat\r\n")
    assert [row["label"] for row in mds.convert(f"day1 --classes {names}")] == [1, 0]
    assert '"emu"' in mds.refusal("day2 --classes all/1/../../names.txt")


def test_sets_with_no_column_in_common_are_not_merged(mds):
    for name in "ab":
        mds(f"convert - --out all/{name}", input=lines([{name: 1}]).encode())
    assert mds.run("merge all") == 1 and "no column in common" in mds.told


@pytest.mark.parametrize("table", ["metadata.csv", "metadata.jsonl", "metadata.parquet"])
def test_media_that_a_table_describes(mds, table):
    rows = [{"file_name": f"sub/{n}.jpg", "caption": f"caption {n}"} for n in [1, 0]]
    saved_as = {"csv": pandas.DataFrame(rows).to_csv(index=False), "jsonl": lines(rows)}
    mds.put(f"in/{table}", saved_as.get(table.split(".")[1]) or parquet(rows))
    for number in range(3):
        mds.put(f"in/sub/{number}.jpg", bytes([number]) * 400_000)
    mds.convert("in")
    assert mds.samples() == [
        row | {"image": bytes([n]) * 400_000} for row, n in zip(rows, [1, 0], strict=True)
    ]
    assert "2.jpg is left out" in mds.told
    assert len(mds.convert("in --select image")) == 2
    (mds.folder / "in/sub/0.jpg").unlink()
    assert 'no image, sound or video "sub/0.jpg"' in mds.refusal("in")


def test_media_with_captions_beside_them_and_img2dataset(mds):
    members = [
        (f"{n}.{kind}", data)
        for n in range(2)
        for kind, data in [("jpg", JPEG), ("json", f'{{"n": {n}}}'), ("txt", "a cat")]
    ]
    for name, data in members:
        mds.put(f"loose/{name}", data)
        mds.put(f"files/00000/{name}", data)
    mds.put("tars/00000.tar", archive(members))
    for folder in ["files", "tars"]:
        mds.put(f"{folder}/00000.parquet", parquet([{"status": "failed"}]))
        mds.put(f"{folder}/00000_stats.json", '{"count": 3}')
    for folder in ["loose", "files", "tars"]:
        rows = mds.convert(folder)
        assert [(row["json"], row["txt"]) for row in rows] == [
            ({"n": n}, "a cat") for n in range(2)
        ]
        assert "label" not in rows[0] and not mds.told


def hub_images(*images):
    kind = pyarrow.struct([("bytes", pyarrow.binary()), ("path", pyarrow.string())])
    values = [image and {"bytes": image, "path": "a.jpg"} for image in images]
    return parquet(pyarrow.table({"image": pyarrow.array(values, kind), "n": range(len(images))}))


def test_images_of_the_hub_never_become_base64(mds):
    mds.put("in.parquet", hub_images(JPEG))
    for flags, name in [
        ("", "image"),
        ("--select image", "image"),
        ("--rename image=photo", "photo"),
    ]:
        mds.convert(f"in.parquet {flags}")
        assert mds.samples()[0][f"{name}.bytes"] == JPEG
    mds.convert("in.parquet --column image=jpeg")
    assert mds.samples()[0]["image"].size == (8, 8) and set(mds.samples()[0]) == {"image", "n"}
    mds.convert(mds.put("null.parquet", hub_images(None, JPEG)))
    assert [own["image.bytes"] for own in mds.samples()] == [b"", JPEG] and "no bytes" in mds.told
    assert len(mds.convert("null.parquet --column image=jpeg --on-error skip")) == 1


def test_parquets_checksums_times_partitions_and_tensors(mds):
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    checked = parquet([{"text": "the cat"}], write_page_checksum=True, **plain)
    assert mds.convert(mds.put("in.parquet", checked)) == [{"text": "the cat"}]
    assert "checksum" in mds.refusal(mds.put("in.parquet", checked.replace(b"cat", b"cot")))

    times = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1), None]
    table = pyarrow.table(
        {
            "far": times,
            "within": [[time] for time in times],
            "fine": pyarrow.array([1, 2, 3], "timestamp[ns]"),
        }
    )
    rows = mds.convert(
        mds.put(
            "in.parquet", parquet(table, use_deprecated_int96_timestamps=True, store_schema=False)
        )
    )
    assert [row["far"] for row in rows] == ["9999-12-31T00:00:00", "0001-01-01T00:00:00", None]
    assert rows[0]["within"] == [rows[0]["far"]] and rows[0]["fine"].endswith(".000000001")

    mds.put("hive/year=2020/lang=a%2Fb/0.parquet", parquet([{"n": 1}]))
    mds.put(
        "hive/year=__HIVE_DEFAULT_PARTITION__/lang=de/0.parquet", parquet([{"n": 2, "lang": "own"}])
    )
    expected = [{"n": 1, "year": 2020, "lang": "a/b"}, {"n": 2, "year": None, "lang": "own"}]
    assert mds.convert("hive") == mds.convert("'hive/*/*/*'") == expected

    tensors = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    table = pyarrow.table({"x": pyarrow.FixedShapeTensorArray.from_numpy_ndarray(tensors)})
    assert mds.convert(mds.put("in.parquet", parquet(table))) == [
        {"x": own} for own in tensors.tolist()
    ]
    assert mds.report["columns"] == {"x": "ndarray:float32:2,3"}


@pytest.mark.parametrize("plaintext_footer", [False, True])
def test_encrypted_parquet_is_called_that(mds, plaintext_footer):
    from pyarrow.parquet import encryption

    class Keys(encryption.KmsClient):
        def wrap_key(self, key, _):
            return key.hex()

    settings = encryption.EncryptionConfiguration(
        "a", column_keys={"b": ["text"]}, plaintext_footer=plaintext_footer, double_wrapping=False
    )
    properties = encryption.CryptoFactory(lambda _: Keys()).file_encryption_properties(
        encryption.KmsConnectionConfig(), settings
    )
    assert "is encrypted" in mds.refusal(
        mds.put("in.parquet", parquet(SAMPLES, encryption_properties=properties))
    )


@pytest.mark.parametrize("orient", ["columns", "index", "split", "records", "table"])
@pytest.mark.parametrize("indent", [0, 2])
def test_each_way_that_pandas_saves_json(mds, orient, indent):
    frame = pandas.DataFrame(SAMPLES)
    text = frame.to_json(
        orient=orient, indent=indent, **({"index": False} if orient == "table" else {})
    )
    assert mds.convert(mds.put("in.json", text)) == SAMPLES


def test_records_within_an_object(mds):
    assert mds.convert(mds.put("in.json", json.dumps({"version": 1, "data": SAMPLES}))) == SAMPLES
    many = [sample(number) for number in range(30_000)]
    two_lists = {"info": {"a": [1, "}"]}, "images": SAMPLES, "notes": many, "count": 3}
    for indent in [None, 1]:
        mds.put("in.json", json.dumps(two_lists, indent=indent))
        assert "--records notes" in mds.refusal("in.json")
        assert mds.convert("in.json --records notes") == many
    assert mds.convert("in.json --records .") == [two_lists]
    assert 'no list under "count"' in mds.refusal("in.json --records count")
    chat = {"messages": [{"role": "user"}, {"role": "assistant"}]}
    assert mds.convert(mds.put("in.json", json.dumps(chat))) == [chat]


@pytest.mark.parametrize("kind", ["tar", "tar.gz", "zip"])
def test_archives_of_records(mds, kind):
    members = [
        ("corpus/README.md", "About."),
        ("corpus/a.jsonl", lines(SAMPLES[:1])),
        ("corpus/b.json.gz", gzip.compress(lines(SAMPLES[1:2]).encode())),
        ("corpus/c.parquet", parquet(SAMPLES[2:3])),
        ("corpus/d.tar", archive([("d.csv", "id,text\n3,sample 000003")])),
    ]
    assert mds.convert(mds.put(f"in.{kind}", archive(members, kind))) == SAMPLES
    mds.put(f"in.{kind}", archive([("a.json", lines(SAMPLES))], kind))
    assert "--format json" in mds.refusal(f"in.{kind}")
    assert mds.convert(f"in.{kind} --format jsonl") == SAMPLES
    mds.put(f"in.{kind}", archive([("a.jsonl", "{}\n"), ("b.jsonl", '{"a": 1}\n{broken')], kind))
    assert f"in.{kind}, b.jsonl, line 2" in mds.refusal(f"in.{kind}")


def test_nested_keys(mds):
    records = [
        {"text": "a", "meta": {"source": "web", "deep": {"n": 1}}},
        {"text": "b", "meta": {"source": "book"}},
    ]
    expected = [{"source": "web", "meta.deep.n": 1}, {"source": "book", "meta.deep.n": None}]
    for name, data in [("in.jsonl", lines(records)), ("in.parquet", parquet(records))]:
        flags = "--select meta.source,meta.deep.n --rename meta.source=source"
        assert mds.convert(f"{mds.put(name, data)} {flags}") == expected
        assert 'no key "meta.sauce"' in mds.refusal(f"{name} --select meta.sauce")


def test_megatrons_documents(mds):
    mds.put("in/x.bin", np.arange(9, dtype=np.uint16).tobytes())
    index = megatron_index([2, 3, 4], [2, 3])
    mds.put("in/x.idx", index)
    for line in ["in", "in/x", "in/x.bin", "in/x.idx", "'in/*'"]:
        assert mds.convert(line) == [{"tokens": [0, 1, 2, 3, 4]}, {"tokens": [5, 6, 7, 8]}]
    assert mds.report["columns"] == {"tokens": "ndarray:uint16"}
    assert mds.convert("in --concat-tokens 4") == [
        {"tokens": [0, 1, 2, 3]},
        {"tokens": [4, 5, 6, 7]},
    ]
    for length in range(0, len(index), 7):
        mds.put("in/x.idx", index[:length])
        assert "x.idx" in mds.refusal("in")
    mds.put("in/x.idx", megatron_index([2, 3], [2]))
    assert "more bytes" in mds.refusal("in")


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def test_flat_tokens_and_arrays(mds):
    # The first token has the bytes that gzip begins with.
    tokens = (np.arange(200_000) % 50_000 + 0x8B1F).astype(np.uint16)
    expected = [{"tokens": row} for row in tokens.reshape(-1, 1000).tolist()]
    assert "--bin-type uint16" in mds.refusal(mds.put("train.bin", tokens[1:].tobytes()))
    mds.put("train.bin", tokens.tobytes())
    assert "--concat-tokens" in mds.refusal("train.bin --bin-type uint16")
    assert mds.convert("train.bin --bin-type uint16 --concat-tokens 1000") == expected
    assert mds.report["columns"] == {"tokens": "ndarray:uint16"}
    mds.put("train.bin.gz", gzip.compress(tokens.tobytes()))
    assert mds.convert("train.bin.gz --bin-type uint16 --concat-tokens 1000") == expected
    assert mds.convert(f"{mds.put('flat.npy', npy(tokens))} --concat-tokens 1000") == expected
    assert mds.convert(mds.put("rows.npy", npy(tokens.reshape(-1, 1000)))) == expected
    assert "cut short" in mds.refusal(mds.put("rows.npy", npy(tokens.reshape(-1, 1000))[:-2]))
    assert "Fortran" in mds.refusal(mds.put("rows.npy", npy(tokens.reshape(-1, 1000).T)))
    assert "little-endian" in mds.refusal(mds.put("rows.npy", npy(np.array([["a"]]))))


def test_a_long_zstd_window(mds):
    block = lines(SAMPLES).encode()
    # A frame that asks for a window of 2**31 bytes, and has one raw block.
    frame = b"\x28\xb5\x2f\xfd\0" + bytes([21 << 3]) + (len(block) << 3 | 1).to_bytes(3, "little")
    assert mds.convert(mds.put("in.jsonl.zst", frame + block)) == SAMPLES


def test_tables_that_would_be_misread(mds):
    quotes = 'id\ttext\n1\t"Stop, he said\n2\tplain\n3\tit is 5"\n4\tlast\n'
    assert "--no-quotes" in mds.refusal(mds.put("in.tsv", quotes))
    assert (
        len(mds.convert("in.tsv --no-quotes")) == 4
        and len(mds.convert("in.tsv --trust-quotes")) == 2
    )
    assert "--no-quotes" in mds.refusal(mds.put("in.csv", 'id,text\n1,"a\n2,b"\n'))
    assert len(mds.convert(mds.put("in.csv", 'id,text\n1,"a\nb, c"\n'))) == 1

    for headless in ["Hello.\tHallo.\nThanks.\tDanke.\n", "ham\ta\nspam\tb\nham\tc\nham\td\n"]:
        assert "--no-header" in mds.refusal(mds.put("in.tsv", headless))
    assert mds.convert(mds.put("in.tsv", "No.\tWhy?\n7\tso\n")) == [{"No.": 7, "Why?": "so"}]

    rows = mds.convert(mds.put("in.csv", "version,price\n1.10,2.50\n1.1,3.25\n"))
    assert rows[0] == {"version": "1.10", "price": 2.5} and "--column version=float64" in mds.told

    assert "--decimal-comma" in mds.refusal(mds.put("in.csv", "id;score\n1;0,75\n2;1.234,5\n"))
    assert mds.convert("in.csv --decimal-comma")[1]["score"] == 1234.5

    for rows in ["first, a,1\nsecond, b,0\n", "first, a,yes\nsecond, b,no\n"]:
        told = mds.refusal(mds.put("in.csv", f"text,label\n{rows}"))
        assert "text,label has 2 cells" in told and "quotes around" in told


def test_flags_as_people_write_them(mds):
    mds.put("in", "a,b\tc")
    assert mds.convert("in --format tsv --no-header --size-limit 64MiB") == [
        {"column_1": "a,b", "column_2": "c"}
    ]
    assert mds.run("convert in --out x --column a=string") == 2 and "ndarray[:DTYPE" in mds.told


def test_a_revision_on_the_hub_is_listed_page_by_page(mds):
    records = [sample(number) for number in range(12)]
    for record in records:
        mds.put(f"hub/data/train-{record['id']:02}.parquet", parquet([record]))
    mds.put("hub/data/test-00.parquet", parquet(SAMPLES))
    mds.put("hub/README.md", "About.")
    with Server(mds.folder / "hub", vendors.Hub) as hub:
        variables = {"HF_ENDPOINT": hub.url, "HF_TOKEN": "dummy-token"}
        for line in ["@v1 --input-split train", "@v1/data/train-*"]:
            assert mds.convert(f"hf://datasets/owner/data{line}", **variables) == records
    assert all("/v1" in asked.path for asked in hub.requests if not asked.path.startswith("/cdn"))


def test_the_split_is_told_by_whole_names_first_and_wherever_the_files_are(mds):
    names = [
        "dev-docs/train.jsonl",
        "news/train_sft-0.jsonl",
        "dev-docs/test.jsonl",
        "x_test.jsonl",
    ]
    members = [(name, lines([own])) for name, own in zip(names, SAMPLES, strict=True)]
    for name, data in members:
        mds.put(f"in/{name}", data)
    mds.put("in.zip", archive(members, "zip"))
    assert "--input-split" in mds.refusal("in.zip")
    for given in ["in", "in.zip", "'in/**/*.jsonl'"]:
        assert mds.convert(f"{given} --input-split train") == SAMPLES[:1]
        assert mds.convert(f"{given} --input-split train_sft") == SAMPLES[1:2]
        assert 'no split "val"' in mds.refusal(f"{given} --input-split val")
    for name in ["dev-tools", "test-prep", "cooking"]:
        mds.put(f"topics/{name}.jsonl", lines(SAMPLES[:1]))
    assert len(mds.convert("topics")) == 3


@pytest.mark.parametrize(
    ("name", "data", "told"),
    [
        ("in.tar", archive([("info.json", "{}"), ("a.jsonl", lines(SAMPLES))]), "--format"),
        ("in.csv", "text\nHello, world\nYes, please\nNo, thanks\n", "--delimiter tab"),
        ("in.csv", "genres\nAction|Drama\nComedy|Kids\nA|B\n", "--delimiter tab"),
        ("in.json", '{"text": ["a", "b"], "label": [0, 1]}', "--records ."),
        ("in.json", '{"train": [{"a": 1}], "test": [{"a": 2}]}', "--records"),
        ("in/_delta_log/0.json", "{}", "Delta table"),
    ],
    ids=lambda given: given if isinstance(given, str) else "bytes",
)
def test_what_could_be_read_in_two_ways_is_refused(mds, name, data, told):
    assert told in mds.refusal(mds.put(name, data).split("/")[0])


def test_headers_that_are_questions_or_lack_the_rows_last_comma(mds):
    assert mds.convert(mds.put("in.csv", "n,Why?\n1,It was good.\n")) == [
        {"n": 1, "Why?": "It was good."}
    ]
    assert mds.convert(mds.put("in.csv", "a,b\n1,2,\n3,4,\n"))[0] == {"a": 1, "b": 2}

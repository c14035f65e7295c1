"""Filtering, deduplicating, splitting and shuffling; the record of tokens; exporting."""

import decimal
import json

import numpy as np
import pyarrow.parquet
import pytest

from command import lines, parquet
from documents import END, bert, gpt2
from mds_streaming import MDSWriter
from mds_streaming.base.util import merge_index
from pictures import scene
from support import files, sample, write_numbers
from test_convert_runs import JOURNAL, documents, kill_after_progress

RECORDS = [
    {"id": 0, "score": 0.9, "text": "long enough", "meta": {"lang": "en"}},
    {"id": 1, "score": 0.2, "text": "long enough", "meta": {"lang": "en"}},
    {"id": 2, "score": 0.8, "text": "short", "meta": {"lang": "de"}},
    {"id": 3, "score": 0.7, "text": None, "meta": None},
    {"id": 4, "score": 0.1, "text": None, "meta": {"lang": "de"}},
]


def ids_of(rows):
    return [row["id"] for row in rows]


@pytest.fixture(params=["jsonl", "parquet", "mds"])
def corpus(request, mds):
    mds.put("in.jsonl", lines(RECORDS))
    mds.put("in.parquet", parquet(RECORDS))
    mds("convert in.jsonl --out in.mds")
    return f"in.{request.param} --select id"


def test_where_and_dedupe_go_by_any_key(mds, corpus):
    assert ids_of(mds.convert(f"{corpus} --where 'score > 0.5 and meta.lang == \"en\"'")) == [0]
    assert mds.report["dropped"]["filtered"] == 4
    assert ids_of(mds.convert(f"{corpus} --where 'text and text|length < 6 or id in [3]'")) == [
        2,
        3,
    ]
    assert ids_of(mds.convert(f"{corpus} --dedupe text")) == [0, 2, 3, 4]
    assert ids_of(mds.convert(f"{corpus} --dedupe meta.lang --where 'id > 0'")) == [1, 2, 3]
    assert mds.report["dropped"] == {"filtered": 1, "duplicates": 1, "empty": 0}
    assert ids_of(mds.convert(f"{corpus} --where 'score > 0.5 and meta.lang[:1] == \"e\"'")) == [0]
    assert 'no key "scor"' in mds.refusal(f"{corpus} --where 'scor > 1'")
    assert 'no key "txt"' in mds.refusal(f"{corpus} --where 'txt[-3:] != \"gif\"'")
    assert "--where can't be read" in mds.refusal(f"{corpus} --where 'score >'")
    assert "--where failed" in mds.refusal(f"{corpus} --where 'score|length'")


def test_a_shuffle_mixes_everything_and_follows_from_its_seed(mds):
    mds.put("in.jsonl", lines(map(sample, range(60_000))))
    order = ids_of(mds.convert("in.jsonl --shuffle 1 --threads 1"))
    assert sorted(order) == list(range(60_000))
    assert np.mean(np.abs(np.diff(order))) == pytest.approx(20_000, rel=0.02)
    assert abs(np.corrcoef(order, range(60_000))[0, 1]) < 0.02
    assert ids_of(mds.convert("in.jsonl --shuffle 1 --threads 3 --limit 1k")) == order[:1000]
    assert ids_of(mds.convert("in.jsonl --shuffle 2 --limit 1k")) != order[:1000]
    assert ids_of(mds.convert("in.jsonl --limit 5")) == list(range(5))
    assert "--scratch" in mds.refusal("in.jsonl --shuffle 1 --scratch nowhere")
    assert "--part" in mds.refusal("in.jsonl --shuffle 1 --part 0/2")


def test_a_limit_reads_no_further(mds):
    mds.put("in/0.jsonl", lines(map(sample, range(20_000))))
    mds.put("in/1.jsonl", "{broken")
    assert len(mds.convert("in --limit 15k")) == 15_000


def test_a_record_keeps_its_side_as_the_corpus_grows(mds):
    def sides(records, out, flags=""):
        mds(
            f"convert - --out {out} --split train=0.9,validation=0.1 {flags}",
            input=lines(records).encode(),
        )
        return [ids_of(mds.rows(f"{out}/{name}")) for name in ["train", "validation"]]

    records = [sample(number) | {"site": number % 50} for number in range(3000)]
    train, validation = sides(records[:2000], "first")
    assert sorted(train + validation) == list(range(2000)) and 160 < len(validation) < 240
    # These must never change, or a later release would move records to the other side.
    assert validation[:5] == [3, 33, 39, 74, 80]
    grown = [{"id": 5000, "text": "", "site": 0.5, "new": 1}, *records[::-1]]
    assert sorted(number for number in sides(grown, "grown")[1] if number < 2000) == validation
    assert sides(records[:2000], "narrow", "--select id")[1] == validation
    train, validation = sides(records, "by-site", "--split-by site")
    assert not {number % 50 for number in train} & {number % 50 for number in validation}
    assert list(map(len, sides(records, "few", "--limit 100"))) == [90, 10]
    assert "add up to" in mds.refusal("- --split train=0.9,test=0.01")


def test_parts_split_as_the_whole_does(mds):
    for part in range(2):
        mds.put(f"in/{part}.jsonl", lines(map(sample, range(100 * part, 100 * part + 100))))
    line = "convert in --split a=0.5,b=0.5 --where 'id % 3'"
    mds(f"{line} --out whole")
    for part in range(2):
        mds(f"{line} --out parts --part {part}/2")
    mds("merge parts/b")
    assert mds.rows("parts/b") == mds.rows("whole/b")


@pytest.mark.parametrize(
    "flags",
    [
        "--shuffle 1",
        "--dedupe text --where 'id % 5'",
        "--limit 11000",
        "--split out=0.7,b=0.3",
        "--split out=0.7,b=0.3 --shuffle 1 --dedupe text --concat-tokens 99 --tokenizer",
        "--split out=0.7,b=0.3 --tokenizer",
    ],
)
def test_a_resumed_run_ends_with_the_same_bytes(mds, flags):
    mds.put(
        "in.jsonl",
        lines(documents(6000) * 2 + documents(3000, 6000)).replace('00, "text"', "00, broken"),
    )
    flags = flags.replace("--tokenizer", f"--tokenizer {gpt2()}")
    line = f"convert in.jsonl --size-limit 100kb --compression br:5 --on-error skip {flags}"
    folders = ["out", "b"] if "--split" in flags else [""]
    whole = json.loads(mds(f"{line} --out whole --json --threads 1"))
    read = (mds.folder / "cut" / folders[0] / JOURNAL).read_bytes
    assert kill_after_progress(mds, f"{line} --out cut", read)
    assert mds.run(f"{line.replace('skip', 'skip --strict')} --out cut --resume") == 1
    resumed = json.loads(mds(f"{line} --out cut --resume --json --threads 3"))
    for folder in folders:
        assert files(mds.folder / "cut" / folder) == files(mds.folder / "whole" / folder)
    assert [resumed[key] for key in ["rejected", "dropped"]] == [
        whole[key] for key in ["rejected", "dropped"]
    ]
    assert (mds.folder / "cut.rejects.jsonl").read_bytes() == (
        mds.folder / "whole.rejects.jsonl"
    ).read_bytes()


def test_the_tokenizer_and_the_length_are_recorded_and_checked(mds):
    mds.put("in.jsonl", lines([{"text": "one two three four five"}]))
    packed = f"convert in.jsonl --tokenizer {gpt2()} --eos-text '{END}' --concat-tokens"
    mds(f"{packed} 3 --out all/a")
    mds(f"{packed} 3 --out all/a --append")
    assert "tokens       12, 3 in each sample" in mds("inspect all/a") and gpt2() in mds.printed
    assert mds.run(f"{packed} 2 --out all/a --append") == 1 and "2 tokens long" in mds.told
    other = f"convert in.jsonl --tokenizer {bert()} --concat-tokens 3"
    assert mds.run(f"{other} --out all/a --append") == 1 and "another vocabulary" in mds.told
    mds("convert all/a --out all/b --shuffle 1")
    merge_index(str(mds.folder / "all"))
    assert json.loads(mds("inspect all --json"))["tokens"] == 24
    mds(f"{other} --out all/c")
    assert mds.run("merge all") == 1 and "another vocabulary" in mds.told


def test_cat_takes_ids_a_range_and_columns_and_decodes(mds):
    write_numbers(mds.folder / "numbers")
    assert mds.rows("numbers --ids 70,3,70") == [sample(70), sample(3), sample(70)]
    assert mds.rows("numbers --range 97.. --columns id") == [{"id": 97}, {"id": 98}, {"id": 99}]
    assert mds.rows("numbers --range 13..15") == [sample(13), sample(14)]
    assert mds.run("cat numbers --ids 100") == 1 and "no sample 100" in mds.told
    assert mds.run("cat numbers --columns idd") == 1 and "idd" in mds.told
    mds.convert(f"- --tokenizer {gpt2()} --eos-text '{END}'", input=b'{"text": "Hi \\u00e9"}')
    assert mds.rows(f"out --tokenizer {gpt2()}") == [{"tokens": f"Hi é{END}"}]


EVERYTHING = {
    "bytes": lambda n: bytes([n, 255]),
    "str": str,
    "int": int,
    "int64": np.int64,
    "uint64": lambda n: np.uint64(2**64 - 1 - n),
    "float16": lambda n: np.float16(n / 3),
    "float32": lambda n: np.float32([n / 3, "nan", "inf"][n]),
    "json": lambda n: ["text", None, {"a": [1.0]}][n],
    "ndarray": lambda n: np.full((n + 1, 2), n, np.int8),
    "ndarray:uint16": lambda n: np.arange(n + 1, dtype=np.uint16),
    "ndarray:float32": lambda n: np.full((2, n + 1), 0.1, np.float32),
    "ndarray:int32:2": lambda n: np.full(2, n, np.int32),
    "ndarray:float64:2,3": lambda n: np.full((2, 3), n / 7),
    "str_int": lambda n: 10**30 + n,
    "str_float": lambda n: [0.1, float("inf"), 1e22][n],
    "str_decimal": lambda n: decimal.Decimal("1.10") + n,
    "jpeg": lambda n: scene(8, 8, n),
    "png": lambda n: scene(8, 8, n),
    "pil": lambda n: scene(8, 8, n),
    "list[png]": lambda n: [scene(8, 8)] * n,
    "pkl": lambda n: {n},
}


@pytest.fixture
def everything(mds):
    with MDSWriter(out=mds.folder / "all", columns={name: name for name in EVERYTHING}) as writer:
        for number in range(3):
            writer.write({name: make(number) for name, make in EVERYTHING.items()})
    return files(mds.folder / "all")


def test_printed_samples_convert_to_the_same_bytes(mds, everything):
    printed = mds("cat all")
    assert json.loads(printed.splitlines()[0])["bytes"] == "AP8="
    mds.convert("-", input=printed.encode())
    assert files(mds.folder / "out") == everything
    edited = lines(
        json.loads(line) for line in mds("cat all --columns bytes,ndarray:uint16").splitlines()
    )
    mds.convert("- --like all", input=edited.encode())
    assert mds.report["columns"] == {"bytes": "bytes", "ndarray:uint16": "ndarray:uint16"}
    assert mds.samples()[1]["bytes"] == b"\x01\xff"


def test_arrays_that_each_have_their_own_type_keep_it(mds):
    with MDSWriter(out=mds.folder / "own", columns={"x": "ndarray"}) as writer:
        for number in range(30_000):
            writer.write(
                {"x": np.full(9, number % 100, ["uint8", "float32", "int64"][number // 7000 % 3])}
            )
    mds.convert("-", input=mds("cat own").encode())
    assert files(mds.folder / "out") == files(mds.folder / "own")
    assert mds.run("export own --out own.parquet") == 1 and "JSON Lines" in mds.told


@pytest.mark.parametrize("out", ["one.parquet", "one.jsonl", "folder", "folder --format jsonl"])
def test_exported_samples_convert_to_the_same_bytes(mds, everything, out):
    mds(f"export all --out {out}")
    mds.convert(out.split()[0])
    assert files(mds.folder / "out") == everything
    assert mds.run(f"export all --out {out}") == 1 and "is there already" in mds.told


def test_exported_parquet_is_what_pyarrow_expects(mds, everything):
    mds("export all --out one.parquet")
    table = pyarrow.parquet.read_table(mds.folder / "one.parquet")
    assert table["ndarray:uint16"].to_pylist() == [[0], [0, 1], [0, 1, 2]]
    assert table["ndarray:float64:2,3"].combine_chunks().to_numpy_ndarray().shape == (3, 2, 3)
    assert table["bytes"][1].as_py() == b"\x01\xff" and table["int"].to_pylist() == [0, 1, 2]


def test_an_export_is_resumed(mds):
    write_numbers(mds.folder / "numbers")
    mds("export numbers --out folder")
    whole = files(mds.folder / "folder")
    (mds.folder / "folder" / max(whole)).unlink()
    mds("export numbers --out folder --resume")
    assert files(mds.folder / "folder") == whole and len(whole) > 5
    assert mds.convert("folder") == list(map(sample, range(100)))


def test_an_export_keeps_no_files_of_another(mds):
    write_numbers(mds.folder / "numbers")
    write_numbers(mds.folder / "others", first=100)
    mds("export numbers --out folder")
    mds("export numbers --out one.jsonl")
    whole = files(mds.folder / "folder")
    for line, cause in [
        ("export others --out folder --resume", "made from other data"),
        ("export numbers --out folder --resume --columns id", "other columns"),
        ("export others --out one.jsonl --resume", "is there already"),
        ("export numbers --out one.jsonl.gz", "can't be exported"),
        ("cat numbers --range 700..705", "no sample 700"),
    ]:
        assert mds.run(line) == 1 and cause in mds.told
    assert files(mds.folder / "folder") == whole


def test_where_takes_a_tables_text_as_text(mds):
    mds.put("in.csv", "id,zip,title,score\n1,02134,1984,NA\n2,10001,Dune,0.9\n")
    assert ids_of(mds.convert("in.csv --select id --where 'zip == \"10001\"'")) == [2]
    assert ids_of(mds.convert("in.csv --where 'title|length == 4'")) == [1, 2]
    assert "zip|float" in mds.refusal("in.csv --where 'zip != 10001'")
    assert "remove the quotes" in mds.refusal("in.csv --where 'id not in [\"1\"]'")
    assert "score|float" in mds.refusal("in.csv --where 'score >= 0.5'")
    assert ids_of(mds.convert("in.csv --where 'score != \"NA\" and score|float > 0.5'")) == [2]


def test_a_nested_key_that_records_are_chosen_by_is_checked_and_not_kept(mds):
    mds.put("in.jsonl", lines(RECORDS))
    assert mds.convert("in.jsonl --dedupe meta.lang") == [RECORDS[at] for at in [0, 2, 3]]
    assert 'no key "meta.lnag"' in mds.refusal("in.jsonl --where meta.lnag")
    assert "is none" in mds.refusal("in.jsonl --where 'text == null'")

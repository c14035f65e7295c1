"""Records that don't all have the same keys and types, wherever in the input they come."""

import json

import pytest

from command import archive, lines, parquet
from documents import END, gpt2
from support import files
from test_convert_runs import JOURNAL, documents, kill_after_progress

PLAIN = {"id": 1, "text": "a", "tags": [1]}

#: An odd record among plain ones, and the flags that make it fit.
ODD = {
    "a new key": ({**PLAIN, "note": "x"}, "--column note=json"),
    "a missing key": ({"id": 1, "tags": [1]}, "--column text=json"),
    "a null": ({**PLAIN, "id": None}, "--column id=json"),
    "an empty list": ({**PLAIN, "tags": []}, "--column tags=json"),
    "a fraction": ({**PLAIN, "id": 0.5}, "--column id=float64"),
    "a fraction in a list": ({**PLAIN, "tags": [0.5]}, "--column tags=ndarray:float64"),
    "all at once": (
        {"id": 0.5, "tags": None, "more": 1},
        "--column id=float64 --column more=json --column tags=json --column text=json",
    ),
}


def with_odd(odd, place):
    return lines([PLAIN] * place + [odd] + [PLAIN] * (40_000 - place))


@pytest.mark.parametrize("place", [0, 7, 35_000])
@pytest.mark.parametrize("case", ODD)
def test_the_result_is_what_the_right_flags_give(mds, case, place):
    odd, flags = ODD[case]
    mds.put("in.jsonl", with_odd(odd, place))
    mds(f"convert in.jsonl --size-limit 100kb --out flagged --strict {flags}")
    mds("convert in.jsonl --size-limit 100kb --out out --on-error skip")
    assert files(mds.folder / "out") == files(mds.folder / "flagged")
    assert ("starts over" in mds.told) == (place > 10_000)
    assert place < 10_000 or f"as by {flags}\n" in mds.told


def test_all_that_comes_later_is_found_in_one_more_pass(mds):
    records = [PLAIN] * 90_000
    records[30_000], records[60_000], records[-1] = (ODD[case][0] for case in list(ODD)[:3])
    rows = mds.convert(mds.put("in.jsonl", lines(records)))
    assert rows == [dict.fromkeys([*PLAIN, "note"]) | record for record in records]
    assert mds.told.count("starts over") == 1


def test_a_large_integer_and_a_fraction_both_stay_as_they_are(mds):
    numbers = [1] * 15_000 + [2**60 + 1] + [1] * 90_000 + [0.5]
    rows = mds.convert(mds.put("in.jsonl", lines({"n": number} for number in numbers)))
    assert [row["n"] for row in rows] == numbers and mds.report["columns"] == {"n": "json"}


def test_strict_refuses_and_a_pipe_is_told_every_flag(mds):
    odd, flags = ODD["all at once"]
    text = with_odd(odd, 35_000) + lines([{**PLAIN, "last": 1}])
    assert "line 35001" in mds.refusal(f"{mds.put('in.jsonl', text)} --strict")
    told = mds.refusal("-", input=text.encode())
    flags = flags.replace("--column more", "--column last=json --column more")
    assert "line 35001" in told and told.endswith(f"so far: {flags}\n")
    assert len(mds.convert(f"- {flags}", input=text.encode())) == 40_002
    assert len(mds.convert("-", input=with_odd(odd, 3).encode())) == 40_001


def test_a_value_of_another_kind_widens_unless_bad_records_are_skipped(mds):
    mds.put("in.jsonl", with_odd({**PLAIN, "id": "oops"}, 35_000))
    assert mds.convert("in.jsonl")[35_000]["id"] == "oops"
    assert len(mds.convert("in.jsonl --on-error skip")) == 40_000
    assert mds.report["columns"]["id"] == "int" and mds.report["rejected"] == 1
    assert "can't hold" in mds.refusal("in.jsonl --column id=int")


def test_tables_widen_too(mds):
    mds.put("in/0.parquet", parquet([{"lang": "en", "n": 1}] * 12_000))
    mds.put("in/1.parquet", parquet([{"lang": "de", "n": 0.5}, {"lang": None, "n": 2.0}]))
    assert mds.convert("in")[-2:] == [{"lang": "de", "n": 0.5}, {"lang": None, "n": 2.0}]
    rows = mds.convert(mds.put("in.csv", "a,b,c\n" + "1,2,3\n" * 200_000 + ",NA,0.5\n1,,3\n"))
    assert rows[-2:] == [{"a": None, "b": "NA", "c": 0.5}, {"a": 1, "b": "", "c": 3.0}]


def test_a_run_that_has_started_over_is_resumed_with_its_wider_columns(mds):
    records = documents(12_000)
    mds.put("in.jsonl", lines([*records, {"id": 0.5, "text": ""}, *records]))
    line = "convert in.jsonl --size-limit 150kb --compression br:5"
    mds(f"{line} --out whole")

    def read_once_widened():
        saved = (mds.folder / "out" / JOURNAL).read_bytes()
        return saved if json.loads(saved)["widening"]["columns"] else "{}"

    assert kill_after_progress(mds, f"{line} --out out", read_once_widened)
    assert json.loads(mds(f"{line} --out out --resume --json"))["resumed_shards"] > 0
    assert files(mds.folder / "out") == files(mds.folder / "whole")


def test_parts_that_disagree_are_not_merged(mds):
    mds.put("in/0.jsonl", lines([PLAIN] * 11_000))
    mds.put("in/1.jsonl", lines([PLAIN, {**PLAIN, "id": 0.5, "note": "x"}]))
    for part in range(2):
        mds(f"convert in --out out --part {part}/2")
    flags = "--column id=float64 --column note=json"
    assert mds.run("merge out") == 1
    assert f"Delete part-00000-of-00002, and convert those again with {flags}" in mds.told
    for path in (mds.folder / "out/part-00000-of-00002").iterdir():
        path.unlink()
    mds(f"convert in --out out --part 0/2 {flags}")
    mds("merge out")
    assert mds.rows()[-1]["note"] == "x"


@pytest.mark.parametrize("kind", ["tar", "tar.gz", "zip"])
def test_members_in_any_order_and_of_either_image_type_make_samples(mds, kind):
    images = [(f"{n}.{'png' if n % 3 else 'jpg'}", f"image {n}") for n in range(9)]
    captions = [(f"{n}.txt", f"caption {n}") for n in range(9)]
    together = [member for pair in zip(images, captions, strict=True) for member in pair]
    expected = [
        {"__key__": str(n), "image": f"image {n}".encode(), "txt": f"caption {n}"} for n in range(9)
    ]
    for members in [together, images + captions[::-1]]:
        mds.convert(mds.put(f"in.{kind}", archive(members, kind)))
        assert mds.samples() == expected
    mds.put(f"in.{kind}", archive(together[:2] + images[1:] + captions[1:], kind))
    assert "pass --unsorted" in mds.refusal(f"in.{kind}")
    mds.convert(f"in.{kind} --unsorted")
    assert mds.samples() == expected


def test_an_image_and_its_mask_stay_two_columns_and_a_missing_one_has_no_bytes(mds):
    members = [("0.jpg", "a"), ("0.txt", ""), ("1.jpg", "b"), ("1.png", "mask"), ("1.txt", "")]
    mds.convert(mds.put("in.tar", archive(members)))
    assert [(own["jpg"], own["png"]) for own in mds.samples()] == [(b"a", b""), (b"b", b"mask")]
    assert 'no value for the column "png"' in mds.told


def test_documents_without_tokens_are_left_out_and_counted(mds):
    mds.put("in.jsonl", lines([{"text": "a"}, {"text": ""}, {"text": None}, {}, {"text": "b"}]))
    line = f"in.jsonl --tokenizer {gpt2()}"
    assert mds.convert(line) == [{"tokens": [64]}, {"tokens": [65]}]
    assert mds.report["dropped"]["empty"] == 3
    packed = mds.convert(f"{line} --concat-tokens 5 --eos-text '{END}'")
    assert packed == [{"tokens": [64, 50256, 50256, 65, 50256]}]
    assert "line 2" in mds.refusal(f"{line} --strict")

"""CSV and TSV, as people save them."""

import csv
import io
import json
import random

import pytest

from command import archive

ROWS = [
    {"big": 10**30, "code": "007", "id": 1, "score": 0.5, "text": 'a "b", c;\nd\té'},
    {"big": 1, "code": "12", "id": -2, "score": float("nan"), "text": ""},
    {"big": 2, "code": "+3", "id": 3, "score": 2.0, "text": " x|y"},
]


def table(rows=ROWS, before=(), after=(), **options):
    file = io.StringIO()
    writer = csv.writer(file, **{"lineterminator": "\n", **options})
    writer.writerows([*before, rows[0], *(row.values() for row in rows), *after])
    return file.getvalue()


SAVED = {
    "clean": table(),
    "bom": "\ufeff" + table(),
    "crlf": table().replace("\n", "\r\n"),
    "cr": table(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "utf-16": table(delimiter="\t").encode("utf-16"),
    "no final newline": table().rstrip(),
    "blank lines": "\n\n" + table(after=[[], [""] * 5, []]),
    "semicolons": table(delimiter=";"),
    "pipes": table(delimiter="|"),
    "stated delimiter": "sep=;\r\n" + table(delimiter=";", lineterminator="\r\n"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "title": table(before=[["Results, final"], []]),
    "padded title": table(before=[["Exported:", "today", "", "", ""], [""] * 5], delimiter=";"),
    "empty column": table([row | {"": ""} for row in ROWS]),
    "joined": "\ufeff" + table(ROWS[:1]) + "\ufeff" + table(ROWS[1:]),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_table_as_people_save_it_gives_the_same_samples(mds, how):
    assert json.dumps(mds.convert(mds.put("in.CSV", SAVED[how]))) == json.dumps(ROWS)
    assert ("title" in mds.told) == ("title" in how)
    assert list(mds.report["columns"].values()) == ["json", "str", "int", "float64", "str"]


def test_spaces_after_commas_are_dropped_though_quotes_have_none(mds):
    mds.put("in.csv", 'id, text, day\n0,"a, b", Monday\n1,"c, d", Friday\n')
    assert [row["day"] for row in mds.convert("in.csv")] == ["Monday", "Friday"]


def test_rows_are_whole_across_chunks(mds):
    draw = random.Random(0)

    def text():
        return "x" + "".join(draw.choices('",\né a', k=draw.randrange(60)))

    rows = [{"a": text(), "b": text()} for _ in range(30_000)]
    assert mds.convert(mds.put("in.csv", table(rows, lineterminator="\r\n"))) == rows
    line = table(rows).count("\n") + 1
    assert f"line {line}: the row has 3 cells" in mds.refusal(
        mds.put("in.csv", table(rows, after=["abc"]))
    )


@pytest.mark.parametrize(
    ("text", "cause", "flags", "first"),
    [
        ("a,b;c\nd,e;1\n", "both ',' and ';'", "--delimiter ';'", {"a,b": "d,e", "c": 1}),
        (
            "1,x\n2,y\n",
            "doesn't look like a header",
            "--no-header",
            {"column_1": 1, "column_2": "x"},
        ),
        ("id,2020\n2,y\n", "pass --header-line 1", "--header-line 1", {"2020": "y", "id": 2}),
        ("by,me,now,here\na,b\n1,2\n3,4\n", "a header", "--header-line 2", {"a": 1, "b": 2}),
        ("A,,B\na,b,c\n1,2,3\n", "both A,,B and", "--header-line 2", {"a": 1, "b": 2, "c": 3}),
        ("a;b\nx;1,5\ny;2\n", "pass --decimal-comma", "--decimal-comma", {"a": "x", "b": 1.5}),
        ("a;b\nx;1,5\n", "--column b=str", "--column b=str", {"a": "x", "b": "1,5"}),
        (
            'a\tb\n"Hi" she said\t1\nx\t2\n',
            "line 2: text follows",
            "--no-quotes",
            {"a": '"Hi" she said', "b": 1},
        ),
        ('a,b\n"x,1\ny,2\n', "line 2: the row", "--no-quotes", {"a": '"x', "b": 1}),
        ("a\n" + "1\n" * 10_000 + "007\n", "Pass --column a=str", "--column a=str", {"a": "1"}),
        (
            "a,b\n" + "1,x\n" * 10_000 + ",x\n",
            "an empty cell",
            "--column a=json",
            {"a": 1, "b": "x"},
        ),
    ],
    ids=lambda it: str(it)[:20],
)
def test_what_is_ambiguous_names_a_flag_that_works(mds, text, cause, flags, first):
    assert cause in mds.refusal(f"{mds.put('in.csv', text)} --strict")
    assert flags.split()[0] in mds.told
    assert mds.convert(f"in.csv {flags}")[0] == first


@pytest.mark.parametrize(
    ("text", "flags", "rows"),
    [
        ("a,b\n1,\n,2\n", "", [{"a": 1, "b": None}, {"a": None, "b": 2}]),
        ("a,b\n1,NA\n2,3\n", "", [{"a": 1, "b": "NA"}, {"a": 2, "b": "3"}]),
        (",a\n0,x\n", "", [{"a": "x", "column_1": 0}]),
        ('a, b\n1, "x,y"\n', "", [{"a": 1, "b": "x,y"}]),
        ('a,b\n5" disk,"x\r\ny"\n', "", [{"a": '5" disk', "b": "x\r\ny"}]),
        ('text\n"x, y"\n""\nz', "", [{"text": "x, y"}, {"text": ""}, {"text": "z"}]),
        ('a,b\n007,"[1, 2]"\n', "--column a=int --column b=ndarray:uint8", [{"a": 7, "b": [1, 2]}]),
    ],
)
def test_cells_keep_their_values(mds, text, flags, rows):
    assert mds.convert(f"{mds.put('in.csv', text)} {flags}") == rows


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("a,a\n1,2\n", "two columns are named"),
        ("a,b\n1,2\n3\n4,5\n", "line 3: the row has 1 cells"),
        ("a,b\nx,caf\xe9\n".encode("latin-1"), "line 2: byte 6 is not UTF-8"),
        ("a,b\n", "holds no records"),
        (b"PK\x03\x04", "ZIP archive is damaged"),
        (archive([("[Content_Types].xml", "")], "zip"), "save it as CSV"),
    ],
    ids=lambda given: given if isinstance(given, str) else "bytes",
)
def test_a_broken_table_is_refused_with_its_cause(mds, data, cause):
    assert cause in mds.refusal(mds.put("in.csv", data))


def test_a_cell_that_makes_numbers_text_is_named(mds):
    assert mds.convert(mds.put("in.csv", "a\n1\n2\n(3)\n")) == [
        {"a": it} for it in ["1", "2", "(3)"]
    ]
    assert 'column "a" is mostly numbers, but is kept as text because of "(3)"' in mds.told

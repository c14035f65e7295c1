"""Parquet and Arrow, from files and from memory. Upstream reads what they become."""

import datetime
import gzip
import json
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mds_streaming import LocalDataset, MDSWriter
from support import files, sample, write_numbers

MOMENT = datetime.datetime(1969, 12, 31, 23, 59, 58, 500000)
INTEGERS = [f"{sign}int{bits}" for sign in ["", "u"] for bits in [8, 16, 32, 64]]
UNION = pa.UnionArray.from_sparse(pa.array([1], pa.int8()), [pa.array([1]), pa.array(["a"])])


def case(value, kind, encoding, expected=None):
    return pa.array([value], kind), encoding, value if expected is None else expected


#: An array of one value, its encoding, and what is read.
CASES = [
    *(
        case(
            np.iinfo(it).min or np.iinfo(it).max,
            it,
            it.replace("int64", "int") if it == "int64" else it,
        )
        for it in INTEGERS
    ),
    *(case(np.dtype(it).type(-0.5), it, it) for it in ["float16", "float32", "float64"]),
    *(case("é007", it, "str") for it in [pa.string(), pa.large_string(), pa.string_view()]),
    *(
        case(b"\xff\0", it, "bytes")
        for it in [pa.binary(), pa.binary(2), pa.large_binary(), pa.binary_view()]
    ),
    *(
        case(Decimal("-1.50"), it(5, 2), "str_decimal")
        for it in [pa.decimal32, pa.decimal64, pa.decimal128, pa.decimal256]
    ),
    *(
        case([-1, 2], it(pa.int16()), "ndarray:int16")
        for it in [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]
    ),
    case([[1, 2]], pa.list_(pa.list_(pa.float32(), 2), 1), "ndarray:float32:1,2"),
    case([[1, 2]], pa.list_(pa.list_(pa.uint8(), 2)), "ndarray:uint8"),
    case([[1], [2, 3]], None, "json"),
    case([1, None], None, "json"),
    case([], pa.list_(pa.int8()), "json"),
    case(None, pa.null(), "json"),
    case(True, None, "json"),
    case({"z": ["é"], "a": {"b": float("inf")}}, None, "json"),
    case([(1, "a")], pa.map_(pa.int8(), pa.string()), "json", {"1": "a"}),
    case("a", pa.dictionary(pa.int8(), pa.string()), "str"),
    case(MOMENT, pa.timestamp("ns"), "str", "1969-12-31T23:59:58.500"),
    case(MOMENT, pa.timestamp("ms", "Asia/Tokyo"), "str", "1969-12-31T23:59:58.500Z"),
    *(case(MOMENT.date(), it, "str", "1969-12-31") for it in [pa.date32(), pa.date64()]),
    *(case(MOMENT.time(), it, "str", "23:59:58.500") for it in [pa.time32("ms"), pa.time64("us")]),
    case(-1500, pa.duration("ms"), "str", "-PT1.5S"),
    case(
        (1, -2, 3),
        pa.month_day_nano_interval(),
        "json",
        {"months": 1, "days": -2, "nanoseconds": 3},
    ),
    (pa.RunEndEncodedArray.from_arrays([1], ["a"]), "str", "a"),
    (UNION, "json", "a"),
]


def plain(value):
    return value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value


def save(table, path):
    if path.suffix == ".parquet":
        return pq.write_table(table, path)
    with (pa.ipc.new_file if path.suffix == ".arrow" else pa.ipc.new_stream)(
        path, table.schema
    ) as it:
        it.write_table(table)


@pytest.mark.parametrize("name", ["in.parquet", "in.arrow", "in.arrows"])
def test_every_type_becomes_something_that_upstream_reads(oracle, mds, name):
    beyond = ("interval", "run_end", "union", "list_view") if "parquet" in name else ()
    cases = {f"{at:02} {it[0].type}": it for at, it in enumerate(CASES)}
    cases = {key: it for key, it in cases.items() if not any(word in key for word in beyond)}
    table = pa.table({key: array for key, (array, *_) in cases.items()})
    save(table, mds.folder / name)
    mds.convert(name)
    assert mds.report["columns"] == {key: encoding for key, (_, encoding, _) in cases.items()}
    (read,) = oracle.read(local=str(mds.folder / "out"))
    assert {key: plain(it) for key, it in read.items()} == {key: it[2] for key, it in cases.items()}

    with MDSWriter(out=mds.folder / "own", columns=MDSWriter.columns_for(table)) as writer:
        writer.write(table.to_batches()[0])
    assert files(mds.folder / "own") == files(mds.folder / "out")


@pytest.mark.parametrize("name", ["in.parquet", "in.arrow"])
def test_nulls_are_kept_however_late_they_come(mds, name):
    values = {"a": -1, "b": "x", "c": [0.5], "d": Decimal("1.5"), "e": b"hi"}
    save(pa.table({key: [it] * 20_000 + [None] for key, it in values.items()}), mds.folder / name)
    rows = mds.convert(name)
    assert rows[0] == values | {"e": "aGk="} and rows[-1] == dict.fromkeys(values) | {"e": ""}
    assert 'row 20001: column "a" is int8, which can\'t hold null' in mds.refusal(
        f"{name} --column a=int8"
    )
    assert len(mds.convert(f"{name} --select a --column a=int8 --on-error skip")) == 20_000
    assert json.loads((mds.folder / "out.rejects.jsonl").read_text())["values"] == {"a": None}


def test_a_struct_with_bytes_is_split_into_columns(mds):
    save(
        pa.table({"image": [{"bytes": b"hi", "path": None}], "n": [[300]]}),
        mds.folder / "in.parquet",
    )
    mds.convert("in.parquet --rename image.bytes=image --column n=ndarray:uint16")
    assert mds.report["columns"] == {"image": "bytes", "image.path": "json", "n": "ndarray:uint16"}
    assert mds.convert("in.parquet --select image.bytes") == [{"image.bytes": "aGk="}]
    assert mds.convert("in.parquet --select image") == [{"image.bytes": "aGk=", "image.path": None}]
    assert "300" in mds.refusal("in.parquet --column n=ndarray:uint8")
    assert 'no key "z"' in mds.refusal("in.parquet --select z")


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "snappy"},
        {"compression": "zstd", "row_group_size": 700, "data_page_version": "2.0"},
        {"compression": "lz4", "row_group_size": 5000, "use_dictionary": False},
        {"compression": "gzip", "write_page_index": True},
        {"compression": "brotli", "compression_level": 1},
    ],
)
def test_pages_that_threads_decompress_keep_their_order(mds, options):
    draw = random.Random(0)
    ids = lambda: draw.choices(range(2**40), k=draw.randrange(1, 40))  # noqa: E731
    rows = [{"id": n, "ids": ids(), "text": draw.randbytes(80).hex()} for n in range(12_000)]
    pq.write_table(pa.Table.from_pylist(rows), mds.folder / "in", data_page_size=30_000, **options)
    assert mds.convert("in") == rows


@pytest.mark.parametrize("name", ["in.parquet", "in.arrow", "in.arrows"])
def test_a_pipe_works_and_damage_is_named(mds, name):
    rows = [sample(number) for number in range(3000)]
    save(pa.Table.from_pylist(rows), mds.folder / name)
    data = (mds.folder / name).read_bytes()
    assert mds.convert("-", input=gzip.compress(data)) == rows
    for damaged in [
        data[:-200],
        data[: len(data) // 2] + b"\xff" * 999 + data[len(data) // 2 + 999 :],
    ]:
        assert f"error: {name}" in mds.refusal(mds.put(name, damaged))


def test_the_writer_takes_batches_between_samples(tmp_path):
    table = pa.Table.from_pylist([sample(number) | {"other": None} for number in range(100)])
    with MDSWriter(
        out=tmp_path / "out", columns={"id": "int", "text": "str"}, size_limit=600
    ) as writer:
        writer.write(sample(0))
        writer.write(table.slice(1, 49))
        with pytest.raises(ValueError, match=r'row 2: column "text" is str.*"json" in `columns`'):
            writer.write_arrow(pa.table({"id": [1, 2], "text": ["a", None]}))
        with pytest.raises(TypeError, match="expected an Arrow table"):
            writer.write_arrow([])
        writer.write_arrow(table.slice(50).to_reader(7))
    assert files(tmp_path / "out") == files(write_numbers(tmp_path / "expected"))


def test_a_batch_goes_through_an_overridden_method(tmp_path):
    class Doubling(MDSWriter):
        def write(self, sample):
            super().write({"a": sample["a"] * 2})

    with Doubling(out=tmp_path / "out", columns={"a": "ndarray:int8"}) as writer:
        writer.write_arrow(pa.table({"a": [[1, 2]]}))
    assert LocalDataset(tmp_path / "out")[0]["a"].tolist() == [2, 4]

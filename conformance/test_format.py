"""We write upstream's bytes, and each side reads what the other wrote."""

import io
import json
import math
import random
import struct
import subprocess
from decimal import Decimal

import numpy as np
import pytest
from PIL import Image

from mds_streaming import MDSWriter, StreamingDataset
from mds_streaming.encodings import get_mds_encodings
from support import COLUMNS, MDS, files, ids, sample, write_numbers

DTYPES = ["uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"]
DTYPES += ["float16", "float32", "float64"]


def image(seed, mode="RGB"):
    pixels = np.random.default_rng(seed).integers(0, 256, (5, 7, 3), np.uint8)
    return Image.fromarray(pixels).convert(mode)


def jpeg(seed):
    file = io.BytesIO()
    image(seed).save(file, format="JPEG")
    return file.getvalue()


VALUES = {
    "bytes": [b"", bytes(range(256))],
    "str": ["", "naïve 日本語 🙂\0", b"bytes in a text column"],
    "int": [0, -(2**63), 2**63 - 1, True],
    **{dtype: [0, 100, 7.9, np.int8(3), "12"] for dtype in DTYPES},
    "ndarray": [np.arange(6).reshape(2, 3).astype(dtype) for dtype in DTYPES],
    "ndarray:uint8": [np.ones(n, np.uint8) for n in [1, 255, 256, 65535, 65536]],
    "ndarray:float32": [np.eye(3, 4, dtype=np.float32).T, np.arange(9, dtype=np.float32)[::-2]],
    "ndarray:int16:2,3": [np.arange(6, dtype=np.int16).reshape(2, 3)],
    "str_int": [0, -(10**40)],
    "str_float": [0.1, 1e22, -math.inf],
    "str_decimal": [Decimal("1.50"), Decimal("-1E+400")],
    "pil": [image(1), image(2, "L"), image(3, "1")],
    "jpeg": [image(1), image(2, "L")],
    "png": [image(1), image(2, "RGBA")],
    "list[pil]": [[image(1), image(2, "L")], []],
    "list[jpeg]": [[image(1), image(2)]],
    "list[png]": [[image(1), image(2)]],
    "jpeg_array": [[jpeg(1), bytearray(jpeg(2))]],
    "jpegarray": [[jpeg(3)]],
    "pkl": [{1, 2}, None],
    "json": [{"b": [1, 2.5e-7, None], "a": "é"}, 10**30, math.inf, np.arange(3)],
}


def write(out, samples, **options):
    with MDSWriter(out=out, **options) as writer:
        for one in samples:
            writer.write(one)


def comparable(value):
    if isinstance(value, Image.Image):
        return value.mode, value.size, value.tobytes()
    if isinstance(value, (np.ndarray, np.generic)):
        return type(value), value.dtype, value.shape, value.tobytes()
    return [comparable(it) for it in value] if isinstance(value, list) else (type(value), value)


def test_every_encoding_is_covered(oracle):
    assert {name.split(":")[0] for name in VALUES} == oracle.names()["encodings"]
    assert get_mds_encodings() == oracle.names()["encodings"]


@pytest.mark.parametrize("encoding", VALUES)
def test_an_encoding_gives_the_same_bytes_and_values(oracle, tmp_path, encoding):
    samples = [{"value": value, "after": "x", "a": 1} for value in VALUES[encoding]]
    columns = {"value": encoding, "after": "str", "a": "int"}
    write(tmp_path / "ours", samples, columns=columns, hashes=[])
    oracle.write(tmp_path / "theirs", samples, columns=columns)
    assert files(tmp_path / "ours") == files(tmp_path / "theirs")

    options = {"local": str(tmp_path / "ours"), "allow_unsafe_types": True}
    ours, theirs = list(StreamingDataset(batch_size=1, **options)), oracle.read(**options)
    assert [list(it) for it in ours] == [list(it) for it in theirs]
    assert [comparable(it["value"]) for it in ours] == [comparable(it["value"]) for it in theirs]


@pytest.mark.parametrize("size_limit", [None, 0, 1, 300, 331, "1kb", "64mb"])
def test_shards_are_cut_alike(oracle, tmp_path, size_limit):
    rng = random.Random(1)
    names = ["z", "é\x7f\n", "Z", '🙂"', "\uffff"]
    samples = [{name: "x" * rng.randrange(30) for name in names} for _ in range(60)]
    options = {"columns": dict.fromkeys(names, "str"), "size_limit": size_limit}
    write(tmp_path / "ours", samples, hashes=[], **options)
    oracle.write(tmp_path / "theirs", samples, **options)
    assert files(tmp_path / "ours") == files(tmp_path / "theirs")
    assert list(StreamingDataset(local=tmp_path / "theirs", batch_size=1)) == samples


def test_an_empty_data_set_is_the_same(oracle, tmp_path):
    write(tmp_path / "ours", [], columns=COLUMNS)
    oracle.write(tmp_path / "theirs", [], columns=COLUMNS)
    assert files(tmp_path / "ours") == files(tmp_path / "theirs")


def test_every_hash_is_the_same(oracle, tmp_path):
    options = {"hashes": sorted(oracle.names()["hashes"]), "size_limit": 600}
    write_numbers(tmp_path / "ours", **options)
    oracle.write(tmp_path / "theirs", samples_up_to(100), columns=COLUMNS, **options)
    assert files(tmp_path / "ours") == files(tmp_path / "theirs")


def samples_up_to(count):
    return [sample(number) for number in range(count)]


@pytest.mark.slow
def test_every_compression_works_both_ways(oracle, tmp_path):
    for name in sorted(oracle.names()["compressions"]):
        ours, theirs = tmp_path / f"ours-{name}", tmp_path / f"theirs-{name}"
        options = {"compression": name, "hashes": ["sha1"], "size_limit": 1500}
        write_numbers(ours, 60, **options)
        oracle.write(theirs, samples_up_to(60), columns=COLUMNS, **options)
        assert files(ours).keys() == files(theirs).keys()

        # Compressed bytes vary with the library, so only their sizes and hashes may differ.
        indexes = [json.loads(files(side)["index.json"]) for side in (ours, theirs)]
        for shard in indexes[0]["shards"] + indexes[1]["shards"]:
            del shard["zip_data"]["bytes"], shard["zip_data"]["hashes"]["sha1"]
        assert indexes[0] == indexes[1]
        assert ids(oracle.read(local=str(ours), validate_hash="sha1")) == list(range(60))
        read = StreamingDataset(local=theirs, validate_hash="sha1", batch_size=1)
        assert ids(read) == list(range(60))
        assert files(ours)["shard.00000.mds"] == files(theirs)["shard.00000.mds"]


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_each_side_uses_the_others_cache(oracle, tmp_path, compression):
    remote = write_numbers(tmp_path / "remote", compression=compression)
    ours, theirs = str(tmp_path / "ours"), str(tmp_path / "theirs")
    assert ids(StreamingDataset(remote=remote, local=ours, batch_size=1)) == list(range(100))
    oracle.read(remote=remote, local=theirs)
    assert files(ours) == files(theirs)

    for shard in (tmp_path / "remote").glob("shard.*"):
        shard.unlink()
    assert ids(oracle.read(remote=remote, local=ours)) == list(range(100))
    assert ids(StreamingDataset(remote=remote, local=theirs, batch_size=1)) == list(range(100))


def test_convert_gives_what_a_python_loop_would(oracle, tmp_path):
    rng = random.Random(2)

    def any_float():
        return (
            struct.unpack("d", rng.randbytes(8))[0]
            if rng.random() < 0.5
            else rng.random() / 10 ** rng.randrange(-20, 9)
        )

    records = [
        {
            "text": "".join(
                chr(rng.choice([10, 34, 92, 127, 233, 0x1F642, 65])) for _ in range(20)
            ),
            "id": rng.randrange(-(2**63), 2**63),
            "score": rng.choice([any_float(), 3, math.inf]),
            "tokens": [rng.randrange(50_000) for _ in range(rng.randrange(1, 300))],
            "meta": {"z": [any_float(), None, True, 10**25], "a": {"\x7f": "é🙂"}},
        }
        for _ in range(3000)
    ]
    lines = [
        json.dumps(it, ensure_ascii=at % 2, separators=(",", ":")) for at, it in enumerate(records)
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    flags = [
        "--hashes",
        "xxh64,sha256",
        "--size-limit",
        "300kb",
        "--column",
        "tokens=ndarray:uint16",
    ]
    command = [MDS, "convert", tmp_path / "in.jsonl", "--out", tmp_path / "ours", *flags]
    subprocess.run(command, check=True)

    columns = {
        "text": "str",
        "id": "int",
        "score": "float64",
        "tokens": "ndarray:uint16",
        "meta": "json",
    }
    samples = [json.loads(line) for line in lines]
    samples = [{**it, "tokens": np.array(it["tokens"], np.uint16)} for it in samples]
    options = {"columns": columns, "hashes": ["sha256", "xxh64"], "size_limit": "300kb"}
    oracle.write(tmp_path / "theirs", samples, **options)
    assert files(tmp_path / "ours") == files(tmp_path / "theirs")

"""Where `mds convert` finds its input, and the formats whose values are whole files."""

import bz2
import gzip
import io
import json
import lzma
import random
import shlex
import tarfile

import pytest
import zstd

from backends import on_backends
from command import lines
from mds_streaming import CSVWriter, MDSWriter, StreamingDataset
from support import files, sample, write_numbers

SAMPLES = [sample(number) for number in range(6)]


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress, bz2.compress, lzma.compress])
def test_joined_compressed_members_are_read_from_a_pipe(mds, compress):
    data = b"".join(compress(lines(part).encode()) for part in [SAMPLES[:2], SAMPLES[2:]])
    assert mds.convert("-", input=data) == SAMPLES
    assert "standard input" in mds.refusal("-", input=data[:-9])


def test_folders_and_patterns_give_their_files_in_order(mds):
    for name, part in [
        ("b/x.JSONL", SAMPLES[4:]),
        ("a/2.jsonl", SAMPLES[2:4]),
        ("a/1.json", SAMPLES[:2]),
    ]:
        mds.put(f"in/{name}", lines(part))
    for name in [".DS_Store", "a/._1.json", "_SUCCESS", "README.md"]:
        mds.put(f"in/{name}", "?")
    assert mds.convert("in") == SAMPLES and mds.told == "warning: in/README.md is left out\n"
    assert mds.convert("'in/[ab]'") == mds.convert("'in/**/*.[jJ]*'") == SAMPLES
    assert mds.convert("'in/*/?.jsonl'") == SAMPLES[2:4]
    assert "no file matches in/*.csv" in mds.refusal("'in/*.csv'")
    mds.put("in/c.csv", "a\n1")
    assert "files of different kinds" in mds.refusal("in")
    assert mds.convert("in --format json") == SAMPLES
    assert "pass --format" in mds.refusal(mds.put("data", "a,b"))


@on_backends(but=["own_classes"])
def test_every_store_is_an_input(mds, backend, numbers):
    flags = shlex.join(f"--input-option={name}={value}" for name, value in backend.options.items())
    base, mark, query = backend.url.partition("?")
    url = lambda name: f"{shlex.quote(f'{base}/{name}{mark}{query}')} {flags}"  # noqa: E731
    backend.add("raw/a.jsonl.gz", gzip.compress(lines(SAMPLES[:2]).encode()))
    backend.add("raw/b.jsonl", lines(SAMPLES[2:]).encode())
    backend.fill(numbers)
    assert mds.convert(url("raw/b.jsonl")) == SAMPLES[2:]
    assert len(mds.convert(url(""))) == 100
    assert "raw/c.jsonl" in mds.refusal(url("raw/c.jsonl"))
    if not base.startswith("http"):
        assert mds.convert(url("raw")) == mds.convert(url("r*/*.json*")) == SAMPLES


def test_keys_are_picked_and_renamed(mds):
    mds.put(
        "in.json", json.dumps([{"a": 1, "b": "x", "c": 2}, {"a": 2, "b": "y", "d": []}], indent=2)
    )
    flags = "--select a,b --rename a=b --rename b=a --column b=float32"
    assert mds.convert(f"in.json {flags}") == [{"a": "x", "b": 1.0}, {"a": "y", "b": 2.0}]
    assert mds.convert("in.json --select d --column d=json") == [{"d": None}, {"d": []}]
    assert 'no key "z": its first record has {"a", "b", "c"}' in mds.refusal("in.json --select a,z")
    assert 'no key "z"' in mds.refusal("in.json --rename z=y")
    assert "one value would be lost" in mds.refusal("in.json --rename a=b")
    assert "is not kept" in mds.refusal("in.json --select a --rename b=c")


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_text_is_a_document_a_file_or_a_line(mds, save):
    documents = ["  é one\n\n007 \n", "two"]
    for name, text in zip(["in/a.TXT", "in/b/c.txt"], documents, strict=True):
        mds.put(name, save(text))
    assert [it["text"] for it in mds.convert("in")] == documents
    assert [it["text"] for it in mds.convert("in --format lines")] == ["  é one", "007 ", "two"]


def test_text_that_may_be_something_else_is_refused(mds):
    assert "pass --format json" in mds.refusal(mds.put("in.txt", lines(SAMPLES)))
    assert 'in.txt: in "text", byte 4 is not UTF-8' in mds.refusal(mds.put("in.txt", b"caf\xe9"))
    with open(mds.folder / "in.txt", "wb") as file:
        file.truncate(1 << 40)
    assert "256 MiB, the limit. For a document on each line" in mds.refusal("in.txt")


@pytest.mark.parametrize(
    ("kind", "extension"), [("image", "JPG"), ("audio", "wav"), ("video", "mp4")]
)
def test_media_keep_their_bytes_and_get_labels_from_folders(mds, kind, extension):
    names = [f"{label}/{n:02}.{extension}" for label in ["cat", "dog"] for n in range(40)]
    blobs = [gzip.compress(random.Random(name).randbytes(50)) for name in names]
    for name, blob in zip(names, blobs, strict=True):
        mds.put(f"in/{name}", blob)
    mds.convert("in")
    assert list(StreamingDataset(local=mds.folder / "out", batch_size=1)) == [
        {kind: blob, "path": name, "class": name[:3], "label": at // 40}
        for at, (name, blob) in enumerate(zip(names, blobs, strict=True))
    ]
    assert list(mds.convert("in/cat")[0]) == sorted([kind, "path"])
    mds.put(f"in/loose.{extension}", "?")
    assert "has no label" in mds.refusal("in")


def tar(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def test_a_tars_members_are_grouped_by_name(mds):
    def members(n):
        parts = {"JPG": bytes([n]) * 9000, "cls": b"%d\n" % n, "json": b'{"a":1}', "en.txt": b"007"}
        return [(f"./v1.0/{n}.{it}", data) for it, data in parts.items()] + [(f"._{n}.cls", b"?")]

    data = tar(member for n in range(150) for member in members(n))
    mds.convert(mds.put("in.tar.gz", gzip.compress(data)))
    same = {"en.txt": "007", "json": {"a": 1}}
    assert list(StreamingDataset(local=mds.folder / "out", batch_size=1)) == [
        {"__key__": f"v1.0/{n}", "cls": n, "jpg": bytes([n]) * 9000, **same} for n in range(150)
    ]
    for damaged in [data[:5000], data[: 512 * 19], data[: 512 * 19 + 100], data + data]:
        assert "standard input: " in mds.refusal("-", input=damaged)
    uneven = tar([*members(0), *members(1)[1:]])
    assert 'sample 2: column "jpg" has no key' in mds.refusal("- --strict", input=uneven)


def test_a_data_set_is_cut_and_compressed_anew(mds):
    write_numbers(mds.folder / "in", compression="gz", hashes=["sha1"])
    mds.convert("in --size-limit 1000 --hashes xxh64")
    assert files(mds.folder / "out") == files(
        write_numbers(mds.folder / "same", size_limit=1000, hashes=["xxh64"])
    )
    assert mds.convert("in --select id --column id=json")[7] == {"id": 7}

    mds.put("same/shard.00001.mds", files(mds.folder / "same")["shard.00001.mds"][:-1] + b"?")
    assert "same/shard.00001.mds: Checksum failure" in mds.refusal("same")


def test_any_encoding_and_format_of_a_data_set_is_carried_over(mds):
    with MDSWriter(out=mds.folder / "in", columns={"a": "pkl"}) as writer:
        writer.write({"a": {1, 2}})
    mds.convert("in")
    assert files(mds.folder / "out") == files(mds.folder / "in")
    with CSVWriter(out=mds.folder / "csv", columns={"a": "float", "b": "str"}) as writer:
        writer.write({"a": 0.5, "b": "007"})
    assert mds.convert("csv") == [{"a": 0.5, "b": "007"}]

"""Long runs: rejects, resuming, appending, parts and verifying."""

import json
import os
import random
import re
import shlex
import subprocess
from contextlib import suppress

import pyarrow
import pyarrow.parquet
import pytest

from command import lines, parquet
from mds_streaming import MDSWriter
from support import (
    MDS,
    build_shim,
    files,
    hub_tokenizer,
    sample,
    shown_on_a_terminal,
    wait_until,
    write_numbers,
)

JOURNAL = ".mds-convert.json"


def documents(count, first=0):
    draw = random.Random(first)
    texts = (
        " ".join(map(str, draw.choices(range(99), k=draw.randrange(1, 200)))) for _ in range(count)
    )
    return [{"id": first + at, "text": text} for at, text in enumerate(texts)]


def test_a_large_file_gives_what_a_pipe_does_on_any_threads(mds):
    """The workers read such a file by offset, and its shards are written past the page cache."""
    with MDSWriter(out=str(mds.folder / "printed"), columns={"id": "int", "text": "bytes"}) as out:
        for at in range(3000):
            out.write({"id": at, "text": bytes([at % 256]) * 900})
    rows = [json.dumps({"id": at, "text": "\u00e9\n" * 120}) for at in range(9000)]
    rows[5000] = json.dumps({"id": 0, "text": "long" * 400_000})
    rows[4000] = rows[8000] = "{broken"
    # A note on the first printed line tells that all later ones are Base64.
    text = ("\n".join(rows) + "\n\n" + mds("cat printed") + "{broken").encode()
    mds.put("in.jsonl", text)
    flags = "--column text=bytes --size-limit 9mb --on-error skip"
    mds(f"convert - --out piped {flags}", input=text)
    assert mds.samples("piped")[-1] == {"id": 2999, "text": bytes([2999 % 256]) * 900}
    for threads in [1, 2, 33]:
        mds(f"convert in.jsonl --out {threads} --threads {threads} {flags}")
        assert files(mds.folder / str(threads)) == files(mds.folder / "piped")
        rejects = (mds.folder / f"{threads}.rejects.jsonl").read_text()
        assert re.findall(r'line"?:? (\d+)', rejects) == ["4001", "8001", "12002"]
    assert "in.jsonl, line 4001: " in mds.refusal("in.jsonl --column text=bytes --threads 9")


def test_parquet_text_that_is_not_utf8_is_refused_with_its_row(mds):
    table = [{"text": text} for text in ["one", "two-bad", "z"]]
    mds.put("in.parquet", parquet(table, compression="none").replace(b"-bad", b"-b\xffd"))
    assert 'in.parquet, row 2: "text" is not UTF-8' in mds.refusal("in.parquet")
    assert mds.convert("in.parquet --on-error skip") == [table[0], table[2]]


def test_skipped_records_are_counted_and_kept(mds):
    bad = [b"{broken", b'{"id": 1}', b'{"id": 1, "text": "caf\xe9"}', b"\x1b[2J"]
    mds.put(
        "in.jsonl",
        b"\n".join([bad[0], lines([sample(0)]).encode(), *bad[1:], lines([sample(1)]).encode()]),
    )
    for _ in range(2):
        assert mds.convert("in.jsonl --on-error skip --strict") == [sample(0), sample(1)]
        assert mds.told == "warning: rejected 4 records, which are in out.rejects.jsonl\n"
        assert mds.report["rejected"] == 4 and mds.report["samples"] == 2
        rejects = list(
            map(json.loads, (mds.folder / mds.report["rejects"]).read_text().splitlines())
        )
        assert [(it["file"], it["line"]) for it in rejects] == [
            ("in.jsonl", n) for n in [1, 4, 5, 6]
        ]
        assert [it.get("text") for it in rejects] == ["{broken", '{"id": 1}', None, "\x1b[2J"]
        assert "not UTF-8" in rejects[2]["error"] and rejects[2]["base64"]
    assert "outside the data set" in mds.refusal("in.jsonl --on-error skip --rejects refused/r")
    assert "something else" in mds.refusal(
        f"in.jsonl --on-error skip --rejects {mds.put('mine', 'x')}"
    )
    assert "both read and written" in mds.refusal("in.jsonl --on-error skip --rejects in.jsonl")


def saved_shards(read):
    with suppress(FileNotFoundError, KeyError):
        return len(json.loads(read())["index"]["shards"])
    return -1


def kill_after_progress(mds, line, read):
    """Runs until its journal has more shards than before. Tells whether it was cut off."""
    before = max(saved_shards(read), 0)
    # A journal is saved less often the longer that takes, so a run could end between two saves.
    environment = os.environ | build_shim(mds.folder) | {"SHIM_SLOW_SHARDS": "1"}
    with subprocess.Popen(
        [MDS, *shlex.split(line)], cwd=mds.folder, env=environment, stdout=subprocess.DEVNULL
    ) as run:
        wait_until(lambda: run.poll() is not None or saved_shards(read) > before)
        run.kill()
    assert run.returncode in (0, -9)
    return saved_shards(read) >= 0


@pytest.mark.parametrize("kind", ["json", "parquet", "tokens", "append"])
def test_a_resumed_run_ends_with_the_same_bytes(mds, kind):
    parts = [documents(4000, first) for first in [0, 4000, 8000]]
    parts[1][5]["text"] = "x " * 200_000
    for at, part in enumerate(parts):
        mds.put(f"in/{at}.jsonl", lines(part).replace('00, "text"', "00, broken"))
        if kind == "parquet":
            os.remove(mds.folder / f"in/{at}.jsonl")
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(part), mds.folder / f"in/{at}.pq")
    line = "convert in --size-limit 150kb --compression br:5 --hashes md5 --on-error skip"
    if kind == "tokens":
        line += (
            f" --tokenizer {hub_tokenizer('openai-community/gpt2')} --concat-tokens 99 --eos-text ."
        )
    if kind == "append":
        line += " --append"
        for name in ["whole", "out"]:
            write_numbers(mds.folder / name)
    whole = json.loads(mds(f"{line} --out whole --json --threads 1"))

    read = (mds.folder / "out" / JOURNAL).read_bytes
    assert kill_after_progress(mds, f"{line} --out out", read)
    assert kind != "append" or len(mds.rows()) == 100
    assert mds.run(f"{line} --out out") == 1 and "pass --resume" in mds.told
    assert kill_after_progress(mds, f"{line} --out out --resume", read)
    shards = saved_shards(read)
    resumed = json.loads(mds(f"{line} --out out --resume --json --threads 3"))

    assert files(mds.folder / "out") == files(mds.folder / "whole")
    assert resumed["resumed_shards"] == shards and resumed["rejected"] == whole["rejected"]
    rejects = [
        (mds.folder / it["rejects"]).read_bytes() for it in [whole, resumed] if it["rejects"]
    ]
    assert rejects[:1] == rejects[1:] and (kind == "parquet" or whole["rejected"] == 119)
    assert mds.run(f"{line} --out out --resume") == 1 and "is whole" in mds.told


def test_a_run_between_stores_goes_on_after_the_network_failed(mds, served, s3_on_moto):
    for at in range(3):
        mds.put(f"served/{at}.jsonl", lines(documents(6000, at * 6000)))
    inputs = " ".join(f"{served.url}/{at}.jsonl" for at in range(3))
    options = shlex.join(f"--storage-option={name}={it}" for name, it in s3_on_moto.options.items())
    line = f"convert {inputs} --size-limit 200kb --retries 0"
    mds(f"{line} --out whole")
    line += f" --out {shlex.quote(s3_on_moto.url)} {options} --resume --json"

    served.fault = lambda asked: asked.name == "2.jsonl" and asked.earlier == 3 and 503
    assert mds.run(line) == 1 and "503" in mds.told and "pass --resume" in mds.told
    assert "index.json" not in s3_on_moto.contents()
    assert json.loads(mds(line))["resumed_shards"] > 0
    assert s3_on_moto.contents() == files(mds.folder / "whole")


def test_a_resume_is_refused_after_any_change(mds):
    path = mds.folder / mds.put("in.jsonl", lines(documents(9000)))
    line = "convert in.jsonl --out out --size-limit 100kb --compression br:5 --resume"
    assert kill_after_progress(mds, line, (mds.folder / "out" / JOURNAL).read_bytes)
    left = files(mds.folder / "out")
    for more, cause in [
        ("--hashes md5", "--hashes has"),
        ("--select id", "--select has"),
        ("in.jsonl", "input's files"),
    ]:
        assert mds.run(f"{line} {more}") == 1 and cause in mds.told
    assert files(mds.folder / "out") == left
    os.truncate(mds.folder / "out/shard.00000.mds.br", 5)
    assert mds.run(line) == 1 and "shard.00000.mds.br is missing or damaged" in mds.told
    os.utime(path)
    assert mds.run(line) == 1 and "sizes or times, have changed" in mds.told


def test_a_stalled_pipe_neither_hangs_a_failure_nor_lets_a_second_run_in(mds):
    command = [MDS, "convert", "-", "--out", "out"]
    with subprocess.Popen(command, cwd=mds.folder, stdin=-1, stdout=-1, stderr=-1) as run:
        run.stdin.write(lines(documents(14_000)).encode())
        wait_until((mds.folder / "out" / JOURNAL).exists)
        assert mds.run("convert - --out out --resume") == 1 and "another conversion" in mds.told
        with suppress(BrokenPipeError):
            os.write(run.stdin.fileno(), b"{broken\n" * 80_000)
        assert run.wait(20) == 1 and not files(mds.folder / "out")


def test_appending_keeps_the_columns_and_settings(mds):
    with MDSWriter(
        out=mds.folder / "out", columns={"a": "int16"}, compression="gz", hashes=["md5"]
    ) as writer:
        writer.write({"a": 1})
    before = files(mds.folder / "out")
    for records, cause in [
        ([{"a": 1, "b": 2}], "but the data set"),
        ([{"a": 2}] * 99_000 + [{"a": 1e9}], "can't hold"),
    ]:
        assert (
            mds.run("convert - --out out --append --size-limit 9kb", input=lines(records).encode())
            == 1
        )
        assert cause in mds.told and files(mds.folder / "out") == before
    assert "now has 2 samples" in mds("convert - --format csv --out out --append", input=b"a\n2")
    assert mds.rows() == [{"a": 1}, {"a": 2}]
    layout = {"columns": {"a": "int16"}, "compression": "gz", "format": "mds", "hashes": ["md5"]}
    assert json.loads(mds("inspect out --json"))["layouts"] == [
        layout | {"shards": 2, "size_limit": 1 << 26}
    ]
    assert "no index.json to append to" in mds.refusal("- --append")
    assert mds.run("convert out --out out --append") == 1 and "both read and written" in mds.told


@pytest.mark.parametrize(("inputs", "parts"), [(5, 3), (2, 5)])
def test_parts_hold_every_record_once(mds, inputs, parts):
    records = documents(9000)
    records[0]["id"] = -0.5
    for at in range(inputs):
        mds.put(f"in/{at}.jsonl", lines(records[at * 9000 // inputs : (at + 1) * 9000 // inputs]))
    for part in reversed(range(parts)):
        assert mds.run("merge out") == 1
        assert part == parts - 1 or f"{part + 1} of {parts} parts have no index" in mds.told
        assert "float64" in mds(f"convert in --out out --part {part}/{parts} --resume")
    assert mds.run(f"convert in --out out --part 0/{parts} --resume") == 1
    mds("merge out")
    assert (
        mds.rows() if inputs > parts else sorted(mds.rows(), key=lambda it: it["id"])
    ) == records
    mds("convert in --out out --part 0/1")
    assert mds.run("merge out") == 1 and "of different runs" in mds.told


@pytest.mark.parametrize("compression", [None, "gz"])
def test_verify_names_each_bad_shard(mds, served, compression):
    write_numbers(served.root, compression=compression, hashes=["sha1", "xxh64"])
    assert mds("verify served") == "verified 100 samples in 8 shards\n"
    names = sorted(files(served.root))[2:7:2]
    flipped = bytearray(files(served.root)[names[0]])
    # A gzip header's time is covered by no checksum but the index's.
    flipped[4 if compression else -1] ^= 1
    mds.put(f"served/{names[0]}", bytes(flipped))
    os.truncate(served.root / names[1], 20)
    os.remove(served.root / names[2])
    assert (
        mds.run(f"verify {served.url} --json") == 1 and mds.told == "error: 3 of 8 shards failed\n"
    )
    bad = json.loads(mds.printed)["bad"]
    assert [it["shard"] for it in bad] == names
    assert all(
        cause in it["error"]
        for cause, it in zip(["Checksum", "truncated", "404"], bad, strict=True)
    )
    assert mds.run("verify served") == 1 and re.findall(r"served/(\S+): ", mds.printed) == names


@pytest.mark.parametrize("encoding", ["str", "json", "str_int", "ndarray:int32", "pil"])
def test_verify_decodes_every_sample(mds, encoding):
    with MDSWriter(out=mds.folder / "out", columns={"a": encoding}) as writer:
        writer.write({"a": b"\xff" if encoding == "str" else b"1.x"})
    assert mds.run("verify out") == 1 and 'shard.00000.mds: sample 0: column "a"' in mds.printed


def test_a_terminal_gets_a_bar_with_the_rate_and_the_time_left(mds):
    mds.put("in.jsonl", lines(documents(9000)))
    shown = shown_on_a_terminal([MDS, "convert", "in.jsonl", "--out", "out"], cwd=mds.folder)
    assert b"B/s" in shown and b" left" in shown

"""Raw corpora to MDS, on disk. We sync what we write, and the peers don't."""

import filecmp
import json
import os
import shutil
import subprocess
import tempfile
import time
from functools import partial
from importlib import import_module
from statistics import median

from harness import in_turns, load, memory_mb, table, touch_free_memory


def python_loop(library, path, out):
    import pyarrow.parquet

    writer = load(library).MDSWriter(out=out, columns={"id": "int", "text": "str"})
    touch_free_memory()
    start = time.perf_counter()
    with writer, open(path, "rb") as file:
        if path.endswith(".parquet"):
            batches = pyarrow.parquet.ParquetFile(file).iter_batches(4096)
            samples = (sample for batch in batches for sample in batch.to_pylist())
        else:
            samples = map(json.loads, file)
        for sample in samples:
            writer.write(sample)
    return time.perf_counter() - start, memory_mb("VmHWM")


def command(_, *arguments):
    """Runs in a small process, since a child's peak memory starts at its parent's."""
    touch_free_memory()
    start = time.perf_counter()
    child = subprocess.Popen(arguments, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def encode_only(_, tokenizer, path, _out):
    from tokenizers import Tokenizer

    with open(path) as file:
        texts = [json.loads(line)["text"] for line in file]
    encode = Tokenizer.from_file(tokenizer).encode_batch_fast
    touch_free_memory()
    start = time.perf_counter()
    for at in range(0, len(texts), 500):
        encode(texts[at : at + 500])
    return time.perf_counter() - start, memory_mb("VmHWM")


def import_writer(library):
    start = time.perf_counter()
    assert import_module("mds_streaming" if library == "ours" else "streaming").MDSWriter
    return time.perf_counter() - start


def run(setup):
    import workloads
    from support import MDS, hub_tokenizer

    def once(library, function, *args, like=None, onto=setup.data):
        with tempfile.TemporaryDirectory(dir=onto) as folder:
            result = setup.measure(library, function, *args, f"{folder}/out")
            names = os.listdir(like) if like else []
            assert all(filecmp.cmp(f"{folder}/out/{it}", like / it, False) for it in names)
        return result

    def convert(*args, **options):
        return partial(once, "ours", command, MDS, "convert", *args, "--out", **options)

    def add(work, peer, theirs, ours, turns=5):
        results = in_turns({"theirs": theirs, "ours": ours}, turns)
        seconds = [median(seconds for seconds, _ in it) for it in results.values()]
        ratio, peak = seconds[0] / seconds[1], max(mb for _, mb in results["ours"])
        rows.append([work, peer, *(f"{it:.2f}" for it in seconds), f"{ratio:.2f}x", f"{peak:.0f}"])

    lines, parquet = workloads.text_lines(setup.data), workloads.text_parquet(setup.data)
    expected, rows = workloads.dataset(setup.data, "text"), []
    for name, path, onto in [
        ("JSON Lines", lines, setup.data),
        ("Parquet", parquet, setup.data),
        ("JSON Lines, onto tmpfs", lines, "/dev/shm"),
        ("Parquet, onto tmpfs", parquet, "/dev/shm"),
    ]:
        options = {"like": expected, "onto": onto}
        theirs = partial(once, "upstream", python_loop, path, **options)
        add(name, "a loop over upstream's writer", theirs, convert(path, **options), turns=3)
    add(
        "JSON Lines, with `--shuffle`",
        "ours without",
        convert(lines),
        convert(lines, "--shuffle", "1"),
    )
    if shutil.which("zstd"):
        theirs = partial(once, "ours", command, "zstd", "-q", "-T2", lines, "-o")
        ours = convert(lines, "--compression", "zstd")
        add("JSON Lines, to zstd", "`zstd -T2`", theirs, ours, turns=9)
    documents = workloads.documents(setup.data)
    for model, end in [
        ("openai-community/gpt2", "<|endoftext|>"),
        ("google-bert/bert-base-uncased", ""),
    ]:
        flags = ["--tokenizer", hub_tokenizer(model), "--concat-tokens", "2048", "--eos-text", end]
        theirs = partial(once, "ours", encode_only, flags[1], documents)
        name = f"24 MB to tokens, {model.split('/')[1]}"
        add(name, "`tokenizers`, encoding only", theirs, convert(documents, *flags))
    title = f"{__doc__} The JSON Lines have {lines.stat().st_size / 1e6:.0f} MB."
    table(title, ["", "peer", "its seconds", "ours", "ratio", "our peak MB"], rows)

    rows = [
        [name, *(f"{convert(*[path] * times, *flags)()[1]:.0f}" for times in [1, 10])]
        for name, path, *flags in [
            ("JSON Lines", lines),
            ("Parquet", parquet),
            ("JSON Lines, with `--shuffle`", lines, "--shuffle", "1"),
        ]
    ]
    table("Peak MB as the input grows.", ["", "once", "ten times"], rows)

    seconds = {
        it: median(setup.measure(it, import_writer) for _ in range(3))
        for it in ["upstream", "ours"]
    }
    table("Importing `MDSWriter`.", ["", "seconds"], [[k, f"{v:.2f}"] for k, v in seconds.items()])

"""Raw corpora to MDS, on disk. We sync what we write, and the peers don't."""

import filecmp
import json
import mmap
import os
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median

from harness import in_turns, load, memory_mb, table, touch_free_memory

#: The large inputs hold the text so many times.
TIMES = 5

#: Ways to copy: whether past the page cache, the threads, and the MiB in each write.
COPY_SETTINGS = [(False, 2, 2), (True, 4, 16)]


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


def synced_copy(_, source, is_direct, threads, mebibytes, out):
    """Copies a folder that is in the page cache."""

    def copy(path):
        # A disk takes huge pages in fewer requests.
        buffer = mmap.mmap(-1, mebibytes << 20, mmap.MAP_PRIVATE)
        buffer.madvise(mmap.MADV_HUGEPAGE)
        flags = os.O_WRONLY | os.O_CREAT | (os.O_DIRECT if is_direct else 0)
        with open(path, "rb", 0) as file, open(os.open(f"{out}/{path.name}", flags), "wb", 0) as to:
            while count := file.readinto(buffer):
                to.write(memoryview(buffer)[: count + -count % 4096])
            to.truncate(file.tell())
            os.fdatasync(to.fileno())

    paths = sorted(Path(source).iterdir())
    os.mkdir(out)
    touch_free_memory()
    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(copy, paths))
    os.fsync(os.open(out, os.O_RDONLY))
    return time.perf_counter() - start, 0


def clocks(_, *arguments):
    """A command's CPU seconds: all of them, its main thread's, and those of its input's thread."""

    def seconds(task):
        return int((task / "schedstat").read_text().split()[0]) / 1e9

    touch_free_memory()
    child = subprocess.Popen(arguments, stdout=subprocess.DEVNULL)
    tasks, names, reading = Path(f"/proc/{child.pid}/task"), {}, 0
    # A thread's clock goes with it, but the main one's stays until the process is reaped.
    while not os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG):
        with suppress(OSError):
            for task in tasks.iterdir():
                # A new thread has its parent's name at first.
                if names.get(task) in [None, "mds", "mds-read"]:
                    names[task] = (task / "comm").read_text().strip()
                if names[task] == "mds-read":
                    reading = max(reading, seconds(task))
        time.sleep(0.01)
    main = seconds(tasks / str(child.pid))
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0 and reading > 0
    cpu, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    return {"all": cpu, "main": main, "reading": reading, "peak": peak}


def repeated(path):
    """One file that holds another `TIMES` times. Parquet stays one row group."""
    import pyarrow.parquet

    large = path.with_stem(f"{path.stem}-{TIMES}-times")
    if not large.exists():
        unfinished = large.with_suffix(".partial")
        if path.suffix == ".parquet":
            rows = pyarrow.concat_tables([pyarrow.parquet.read_table(path)] * TIMES)
            pyarrow.parquet.write_table(rows, unfinished, row_group_size=len(rows))
        else:
            with open(unfinished, "wb") as file:
                file.writelines([path.read_bytes()] * TIMES)
        unfinished.rename(large)
    return large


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


def median_seconds(results):
    return median(seconds for seconds, _ in results)


def best_copy(results):
    return min((results[settings] for settings in COPY_SETTINGS), key=median_seconds)


def many_cores(measure, inputs):
    serial_rows, thread_rows = [], []
    for name, path in inputs.items():
        entrants = {
            threads: partial(measure, repeated(path), "--threads", str(threads))
            for threads in [2, 16, 64]
        }
        entrants["small"] = partial(measure, path, "--threads", "16")
        runs = {
            key: {clock: median(it[clock] for it in results) for clock in results[0]}
            for key, results in in_turns(entrants, 2).items()
        }
        # The difference leaves out what doesn't grow with the input.
        more = {clock: runs[16][clock] - runs["small"][clock] for clock in runs[16]}
        for span, cpu in [("each further byte", more), ("the whole run", runs[16])]:
            stages = [cpu["reading"] / cpu["all"], cpu["main"] / cpu["all"]]
            shares = [f"{share:.1%}" for share in [*stages, sum(stages)]]
            ceilings = [16 / (1 + 15 * sum(stages)), 1 / sum(stages), 1 / max(stages)]
            serial_rows.append([name, span, *shares, *(f"{it:.1f}x" for it in ceilings)])
        peaks = [f"{runs[threads]['peak']:.0f}" for threads in [2, 16, 64]]
        thread_rows.append([name, f"{runs[64]['all'] / runs[2]['all']:.2f}x", *peaks])
    title = (
        f"The serial share of the CPU time, with 16 threads, for one file of {TIMES} times the"
        " text. The main thread cuts shards, and in a whole run also starts Python and infers the"
        " columns. Amdahl's ceilings are for the sum, but for the last: the two threads overlap."
    )
    header = ["", "of", "input's thread", "main thread", "sum", "at 16", "at any", "by the busier"]
    table(title, header, serial_rows)
    header = ["", "CPU of 64 over 2", "peak MB at 2", "at 16", "at 64"]
    table(f"More threads on the same {len(os.sched_getaffinity(0))} cores.", header, thread_rows)


def run(setup):
    import workloads
    from support import MDS, hub_tokenizer

    def once(library, function, *args, like=None):
        with tempfile.TemporaryDirectory(dir=setup.data) as folder:
            # The input must be in the page cache, and nothing may be left for the disk to do.
            for path in {it for it in args if isinstance(it, Path)}:
                workloads.read_through(path)
            os.sync()
            result = setup.measure(library, function, *args, f"{folder}/out")
            # Only our index has hashes.
            names = [it.name for it in like.glob("*.mds")] if like else []
            assert all(filecmp.cmp(f"{folder}/out/{it}", like / it, False) for it in names)
        return result

    def convert(*args, **options):
        return partial(once, "ours", command, MDS, "convert", *args, "--out", **options)

    def add(work, peer, theirs, ours, turns=2):
        results = in_turns({"theirs": theirs, "ours": ours}, turns)
        add_results(work, peer, results["theirs"], results["ours"])

    def add_results(work, peer, theirs, ours):
        seconds = [median_seconds(theirs), median_seconds(ours)]
        ratio, peak = seconds[0] / seconds[1], max(mb for _, mb in ours)
        rows.append([work, peer, *(f"{it:.2f}" for it in seconds), f"{ratio:.2f}x", f"{peak:.0f}"])

    def copies(folder):
        return {
            settings: partial(once, "ours", synced_copy, folder, *settings)
            for settings in COPY_SETTINGS
        }

    lines, parquet = workloads.text_lines(setup.data), workloads.text_parquet(setup.data)
    inputs = {"JSON Lines": lines, "Parquet": parquet}
    expected, rows = workloads.dataset(setup.data, "text"), []
    entrants = copies(expected)
    for name, path in inputs.items():
        entrants[name, "upstream"] = partial(once, "upstream", python_loop, path, like=expected)
        entrants[name, "disk"] = convert(path, like=expected)
    results = in_turns(entrants, 3)
    for name in inputs:
        theirs, ours = results[name, "upstream"], results[name, "disk"]
        add_results(name, "a loop over upstream's writer", theirs, ours)
        add_results(name, "a synced copy of the output", best_copy(results), ours)
    with tempfile.TemporaryDirectory(dir=setup.data) as folder:
        setup.measure("ours", command, MDS, "convert", repeated(parquet), "--out", folder)
        entrants = {name: convert(repeated(path)) for name, path in inputs.items()}
        results = in_turns(entrants | copies(Path(folder)), 2)
    for name in inputs:
        work = f"{name}, {TIMES} times"
        add_results(work, "a synced copy of the output", best_copy(results), results[name])
    add(
        "JSON Lines, with `--shuffle`",
        "ours without",
        convert(lines),
        convert(lines, "--shuffle", "1"),
    )
    if shutil.which("zstd"):
        theirs = partial(once, "ours", command, "zstd", "-q", "-T2", lines, "-o")
        ours = convert(lines, "--compression", "zstd")
        add("JSON Lines, to zstd", "`zstd -T2`", theirs, ours)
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

    many_cores(lambda *args: once("ours", clocks, MDS, "convert", *args, "--out"), inputs)

    rows = [
        [name, *(f"{convert(*[path] * times, *flags)()[1]:.0f}" for times in [1, TIMES])]
        for name, path, *flags in [
            ("JSON Lines", lines),
            ("Parquet", parquet),
            ("JSON Lines, with `--shuffle`", lines, "--shuffle", "1"),
        ]
    ]
    table("Peak MB as the input grows.", ["", "once", f"{TIMES} times"], rows)

    seconds = {
        it: median(setup.measure(it, import_writer) for _ in range(3))
        for it in ["upstream", "ours"]
    }
    table("Importing `MDSWriter`.", ["", "seconds"], [[k, f"{v:.2f}"] for k, v in seconds.items()])

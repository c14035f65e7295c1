"""JSON Lines to uncompressed MDS, onto tmpfs."""

import filecmp
import json
import os
import subprocess
import tempfile
import time
from importlib import import_module
from statistics import median

from harness import load, memory_mb, table


def python_loop(library, lines, out):
    writer = load(library).MDSWriter(out=out, columns={"id": "int", "text": "str"})
    start = time.perf_counter()
    with writer, open(lines, "rb") as file:
        for line in file:
            writer.write(json.loads(line))
    return time.perf_counter() - start, memory_mb("VmHWM")


def command(_, mds, lines, out):
    """Runs in a small process, since a child's peak memory starts at its parent's."""
    start = time.perf_counter()
    child = subprocess.Popen([mds, "convert", lines, "--out", out], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def import_writer(library):
    start = time.perf_counter()
    assert import_module("mds_streaming" if library == "ours" else "streaming").MDSWriter
    return time.perf_counter() - start


def run(setup):
    import workloads

    lines, expected = workloads.text_lines(setup.data), workloads.dataset(setup.data, "text")
    names = os.listdir(expected)

    def timed(library, function, *args):
        with tempfile.TemporaryDirectory(dir="/dev/shm") as out:
            result = setup.measure(library, function, *args, lines, out)
            assert filecmp.cmpfiles(out, expected, names, shallow=False)[0] == names
        return result

    runs = {
        "a Python loop over upstream's writer": [timed("upstream", python_loop) for _ in range(3)],
        "`mds convert`": [timed("ours", command, setup.bin / "mds") for _ in range(5)],
    }
    seconds = [median(time for time, _ in results) for results in runs.values()]
    rows = [
        [name, f"{time:.2f}", f"{seconds[0] / time:.1f}x", f"{max(mb for _, mb in results):.0f}"]
        for (name, results), time in zip(runs.items(), seconds, strict=True)
    ]
    title = f"{__doc__} The input has {lines.stat().st_size / 1e6:.0f} MB."
    table(title, ["", "seconds", "ratio", "peak MB"], rows)

    seconds = {
        it: median(setup.measure(it, import_writer) for _ in range(3))
        for it in ["upstream", "ours"]
    }
    table("Importing `MDSWriter`.", ["", "seconds"], [[k, f"{v:.2f}"] for k, v in seconds.items()])

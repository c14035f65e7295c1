"""Samples a second through `MDSWriter.write`, uncompressed, to tmpfs."""

import hashlib
import tempfile
import time
from pathlib import Path
from statistics import median

from harness import load, table


def measure(library, name):
    import workloads

    writer, (columns, make) = load(library).MDSWriter, workloads.WORKLOADS[name]
    samples, rates, digest = list(make()), [], hashlib.sha1()
    for _ in range(5 if library == "ours" else 3):
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            start = time.perf_counter()
            with writer(out=folder, columns=columns) as out:
                for sample in samples:
                    out.write(sample)
            rates.append(len(samples) / (time.perf_counter() - start))
            for path in sorted(Path(folder).iterdir()) if len(rates) == 1 else []:
                digest.update(path.read_bytes())
    return median(rates), digest.hexdigest()


def run(setup):
    import workloads

    rows = []
    for name in workloads.WORKLOADS:
        (theirs, expected), (ours, got) = (
            setup.measure(library, measure, name) for library in ["upstream", "ours"]
        )
        assert got == expected
        rows.append([name, f"{theirs:,.0f}", f"{ours:,.0f}", f"{ours / theirs:.1f}x"])
    table(__doc__, ["", "upstream", "ours", "ratio"], rows)

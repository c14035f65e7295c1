"""Samples a second through `MDSWriter.write`, uncompressed, to tmpfs."""

import tempfile
import time
from pathlib import Path
from statistics import median

from xxhash import xxh3_64_hexdigest

from harness import in_turns, load, table, touch_free_memory


def passes(library, name):
    """Each pass's rate, and a digest of its files."""
    import workloads

    writer, (columns, make) = load(library).MDSWriter, workloads.WORKLOADS[name]
    samples = list(make())
    while True:
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            touch_free_memory()
            start = time.perf_counter()
            with writer(out=folder, columns=columns) as out:
                for sample in samples:
                    out.write(sample)
            rate = len(samples) / (time.perf_counter() - start)
            digest = [xxh3_64_hexdigest(it.read_bytes()) for it in sorted(Path(folder).iterdir())]
        yield rate, " ".join(digest)


def run(setup):
    import workloads

    rows = []
    for name in workloads.COMPARED:
        with (
            setup.entrant("upstream", passes, name) as upstream,
            setup.entrant("ours", passes, name) as own,
        ):
            results = in_turns({"upstream": upstream, "ours": own}, 9).values()
        assert len({digest for it in results for _, digest in it}) == 1
        theirs, ours = (median(rate for rate, _ in it) for it in results)
        rows.append([name, f"{theirs:,.0f}", f"{ours:,.0f}", f"{ours / theirs:.1f}x"])
    table(__doc__, ["", "upstream", "ours", "ratio"], rows)

"""Samples a second through `MDSWriter.write`, uncompressed, to disk."""

import os
import tempfile
import time
from pathlib import Path
from statistics import median

from xxhash import xxh3_64_hexdigest

from harness import in_turns, load, table, touch_free_memory


def passes(library, name, root, hashes=None):
    """Each pass's rate, the same once its files are synced, and a digest of the shards."""
    import workloads

    writer, (columns, make) = load(library).MDSWriter, workloads.WORKLOADS[name]
    samples = list(make())
    while True:
        with tempfile.TemporaryDirectory(dir=root) as folder:
            touch_free_memory()
            start = time.perf_counter()
            with writer(out=folder, columns=columns, hashes=hashes) as out:
                for sample in samples:
                    out.write(sample)
            returned = time.perf_counter() - start
            paths = sorted(Path(folder).iterdir())
            for path in paths:
                with open(path, "rb") as file:
                    os.fsync(file.fileno())
            synced = time.perf_counter() - start
            digest = " ".join(xxh3_64_hexdigest(path.read_bytes()) for path in paths[1:])
        yield {"rate": len(samples) / returned, "synced": len(samples) / synced, "digest": digest}


def run(setup):
    import workloads

    rows = []
    for name in workloads.COMPARED:
        with (
            setup.entrant("upstream", passes, name, setup.data) as upstream,
            setup.entrant("ours", passes, name, setup.data) as own,
        ):
            results = in_turns({"upstream": upstream, "ours": own}, 5)
        assert len({turn["digest"] for turns in results.values() for turn in turns}) == 1
        unsynced = median(turn["rate"] for turn in results["upstream"])
        synced = median(turn["synced"] for turn in results["upstream"])
        ours = median(turn["rate"] for turn in results["ours"])
        rates = [f"{rate:,.0f}" for rate in [unsynced, synced, ours]]
        rows.append([name, *rates, f"{ours / unsynced:.1f}x", f"{ours / synced:.1f}x"])
    header = ["", "upstream", "upstream, then synced", "ours, which syncs", "ratio", "both synced"]
    table(__doc__, header, rows)

"""Converts the sources of Python's standard library to MDS, and streams a shuffled epoch."""

import json
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import mds_streaming as streaming


def write_corpus(path: Path) -> None:
    """One JSON object for each 1,000 characters of each source file."""
    root = Path(sysconfig.get_path("stdlib"))
    with open(path, "w") as lines:
        for source in sorted(root.rglob("*.py")):
            name = source.relative_to(root)
            if "site-packages" in name.parts:
                continue
            text = source.read_text("utf-8", "replace")
            for start in range(0, len(text), 1000):
                record = {"file": str(name), "start": start, "text": text[start : start + 1000]}
                print(json.dumps(record), file=lines)


def mds(*arguments: str, folder: str) -> None:
    print(f"\n$ mds {' '.join(arguments)}", flush=True)
    subprocess.run([sys.executable, "-m", "mds_streaming", *arguments], cwd=folder, check=True)


with tempfile.TemporaryDirectory() as folder:
    write_corpus(Path(folder, "stdlib.jsonl"))
    mds("convert", "stdlib.jsonl", "--out", "stdlib", "--size-limit", "4mb", folder=folder)
    mds("inspect", "stdlib", folder=folder)

    dataset = streaming.StreamingDataset(local=Path(folder, "stdlib"), shuffle=True, batch_size=32)
    start = time.perf_counter()
    places = [(sample["file"], sample["start"]) for sample in dataset]
    seconds = time.perf_counter() - start
    if len(set(places)) != len(dataset):
        sys.exit("the epoch did not hold each sample once")

    print(f"\nA shuffled epoch starts with {', '.join(file for file, _ in places[:3])}")
    print(f"Streamed {len(places):,} samples at {len(places) / seconds:,.0f} samples a second")

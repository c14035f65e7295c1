"""From raw text to packed batches of tokens, in a run that is stopped and resumed.

The text is the source of Python's standard library, and the tokenizer has one token for each byte,
so nothing is downloaded.
"""

import json
import subprocess
import sys
import sysconfig
import tempfile
import time
import zlib
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from mds_streaming import Pack, StreamingDataset
from mds_streaming.batches import Batches
from mds_streaming.transforms import Tokenize

STEPS, STOPPED_AT, ROWS, LENGTH = 200, 80, 8, 1024


def write_corpus(path: Path) -> None:
    """One JSON object for each source file."""
    root = Path(sysconfig.get_path("stdlib"))
    with open(path, "w") as lines:
        for source in sorted(root.rglob("*.py")):
            name = source.relative_to(root)
            if "site-packages" not in name.parts:
                record = {"file": str(name), "text": source.read_text("utf-8", "replace")}
                print(json.dumps(record), file=lines)


def write_tokenizer(path: Path) -> None:
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
    model = {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": True}
    path.write_text(json.dumps({"version": "1.0", "model": model}))


def mds(*arguments: str, folder: Path) -> None:
    print(f"\n$ mds {' '.join(arguments)}", flush=True)
    subprocess.run([sys.executable, "-m", "mds_streaming", *arguments], cwd=folder, check=True)


def start_run(folder: Path, state: dict[str, Any] | None = None) -> Batches:
    dataset = StreamingDataset(local=folder / "stdlib", shuffle=True, batch_size=ROWS)
    if state:
        dataset.load_state_dict(state)
    tokenize = Tokenize(folder / "tokenizer.json")
    return dataset.batches(transforms={"text": tokenize}, pack=Pack(LENGTH), steps=STEPS)


def checksums(batches: Iterable[dict[str, Any]]) -> list[int]:
    return [zlib.crc32(batch["input_ids"]) for batch in batches]


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    write_corpus(folder / "stdlib.jsonl")
    write_tokenizer(folder / "tokenizer.json")
    mds("convert", "stdlib.jsonl", "--out", "stdlib", "--size-limit", "4mb", folder=folder)
    mds("inspect", "stdlib", folder=folder)

    began = time.perf_counter()
    unbroken = checksums(start_run(folder))
    rate = STEPS * ROWS * LENGTH / (time.perf_counter() - began)
    print(
        f"\nTokenised and packed {STEPS} batches of {ROWS} x {LENGTH}: {rate:,.0f} tokens a second"
    )

    run = start_run(folder)
    before = checksums(islice(run, STOPPED_AT))
    saved = json.dumps(run.state_dict())
    run.close()
    print(f"Stopped another run at step {STOPPED_AT}, with a state of {len(saved)} bytes")

    if before + checksums(start_run(folder, json.loads(saved))) != unbroken:
        sys.exit("the resumed run gave other batches")
    print("Resumed it, and got the same batches as the unbroken run")

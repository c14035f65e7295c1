"""What a release stores beside checkpoints, and how a later commit goes on from it.

Paths count from a release's folder.
"""

import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np

from mds_streaming import StreamingDataset, derive
from mds_streaming.storage import CloudDownloader
from mds_streaming.transforms import Decode, RandomResizedCrop

MDS = [sys.executable, "-m", "mds_streaming"]

#: Caches name their files after a URL, which must be the same on every machine.
REMOTE = "released://bucket"
BUCKET = "released"

CONVERT = ["convert", "corpus.jsonl", "--size-limit", "4kb", "--compression", "zstd", "--resume"]
CONVERT += ["--select", "text"]
EXPORT = ["export", "hashed", "--format", "jsonl", "--resume"]

#: Each corpus's folder and format.
CORPORA = {"tables": "parquet", "lines": "json"}


class Released(CloudDownloader):
    """Serves `REMOTE` from the working directory."""

    @staticmethod
    def _client_identifier():
        return "released"

    def _download_file_impl(self, remote, local, timeout):
        shutil.copy(remote.removeprefix(f"{REMOTE}/"), local)

    def clean_up(self):
        pass


def upload(client, *folders):
    client.create_bucket(Bucket=BUCKET)
    for path in (path for folder in folders for path in Path(folder).iterdir()):
        client.put_object(Bucket=BUCKET, Key=str(path), Body=path.read_bytes())


def write_corpus():
    """The journal knows its input by size and time, which git doesn't keep."""
    with open("corpus.jsonl", "w") as corpus:
        for number in range(3000):
            corpus.write(json.dumps({"text": f"{number // 50}" * 2, "filler": "x" * 1000}) + "\n")
    os.utime("corpus.jsonl", (1_700_000_000, 1_700_000_000))


def in_place(folder):
    places = {"remote": f"s3://{BUCKET}/{folder}", "local": f"cache-of-{folder}"}
    return StreamingDataset(**places, format=CORPORA[folder], shuffle=True, batch_size=4)


def derive_squares(out, on_batch):
    def squares(batch):
        on_batch(batch["id"])
        return {"square": [number**2 for number in batch["id"]]}

    columns = {"id": "int", "square": "int"}
    return derive(StreamingDataset(local="plain"), squares, out=out, columns=columns)


def crops():
    """A digest of each batch's pixels."""
    dataset = StreamingDataset(local="tiled", shuffle=True, batch_size=2)
    batches = dataset.batches(transforms={"image": [Decode(), RandomResizedCrop(32)]})
    return [hashlib.sha256(batch["image"].tobytes()).hexdigest() for batch in batches]


def filler(number):
    """A hundred of these make several frames, and just enough bytes to be fetched by range."""
    return np.random.default_rng(number).bytes(10_600) * 9

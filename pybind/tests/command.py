"""The installed `mds` command, run in a folder."""

import io
import json
import os
import shlex
import shutil
import struct
import subprocess
import tarfile
import zipfile

import numpy as np
import pytest

from mds_streaming import LocalDataset
from support import MDS


class Command:
    def __init__(self, folder):
        self.folder = folder
        self.told = ""

    def put(self, name, data):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return name

    def run(self, line, input=b"", **variables):
        options = {"cwd": self.folder, "env": os.environ | variables, "capture_output": True}
        done = subprocess.run([MDS, *shlex.split(line)], input=input, **options)
        self.printed, self.told = done.stdout.decode(), done.stderr.decode()
        return done.returncode

    def __call__(self, line, **options):
        assert self.run(line, **options) == 0, self.told
        return self.printed

    def rows(self, folder="out"):
        told, rows = self.told, [json.loads(it) for it in self(f"cat {folder}").splitlines()]
        self.told = told
        return rows

    def convert(self, line, **options):
        """The samples of a fresh conversion into `out`."""
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        self.report = json.loads(self(f"convert {line} --out out --json", **options))
        return self.rows()

    def samples(self, folder="out"):
        """As a reader gets them."""
        dataset = LocalDataset(str(self.folder / folder))
        return [dataset[number] for number in range(len(dataset))]

    def refusal(self, line, **options):
        """The message of a conversion that fails, and leaves nothing behind."""
        assert self.run(f"convert {line} --out refused", **options) == 1, self.told
        assert not list((self.folder / "refused").glob("*")) and "panicked" not in self.told
        return self.told


@pytest.fixture
def mds(tmp_path):
    return Command(tmp_path)


def archive(members, kind="tar"):
    """The bytes of a tar or a zip with these names and contents."""
    file = io.BytesIO()
    members = [(name, data.encode() if isinstance(data, str) else data) for name, data in members]
    if kind == "zip":
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as out:
            for name, data in members:
                out.writestr(name, data)
        return file.getvalue()
    with tarfile.open(fileobj=file, mode="w:gz" if kind == "tar.gz" else "w") as out:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            out.addfile(info, io.BytesIO(data))
    return file.getvalue()


def parquet(table, **options):
    import pyarrow.parquet

    file = io.BytesIO()
    table = pyarrow.Table.from_pylist(table) if isinstance(table, list) else table
    pyarrow.parquet.write_table(table, file, **options)
    return file.getvalue()


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def megatron_index(lengths, document_ends):
    starts = np.cumsum([0, *lengths[:-1]]) * 2
    head = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, len(lengths), len(document_ends) + 1)
    lists = [np.array(lengths, "<i4"), starts.astype("<i8"), np.array([0, *document_ends], "<i8")]
    return head + b"".join(own.tobytes() for own in lists)

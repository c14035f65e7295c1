"""Runs upstream's own test files, unedited, against us. `make conformance` calls this.

Its source archive lacks the tests' helpers, so ours are put beside them.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

HERE = Path(__file__).resolve().parent

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cache", type=Path, required=True, help="where the archive is kept")
parser.add_argument("--upstream", action="store_true", help="test upstream, and so the helpers")
parser.add_argument(
    "--spark", action="store_true", help="run the cases that need Spark, and no others"
)
options, pytest_arguments = parser.parse_known_args()

source = options.cache / "mosaicml_streaming-0.13.0.tar.gz"
if not source.exists():
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--require-hashes"]
    subprocess.run([*pip, "-r", HERE / "requirements.txt", "--dest", options.cache], check=True)

with tempfile.TemporaryDirectory() as folder:
    tests = Path(shutil.copytree(HERE / "helpers", Path(folder, "tests")))
    shutil.copy(HERE / "exceptions.toml", tests)
    with tarfile.open(source) as archive:
        for member in archive:
            if fnmatch(member.name, "mosaicml_streaming-0.13.0/tests/test_*.py"):
                (tests / Path(member.name).name).write_bytes(archive.extractfile(member).read())
    variables = os.environ | {"PYTHONPATH": str(HERE.parents[1] / "pybind" / "tests")}
    variables["SUITE_SUBJECT"] = "upstream" if options.upstream else "ours"
    alias = [] if options.upstream else [sys.executable, "-m", "mds_streaming", "run", "--"]
    pytest = [sys.executable, "-m", "pytest", "-q", "--timeout=300", "--disable-warnings"]
    command = [*alias, *pytest, "--import-mode=importlib", "-pno:cacheprovider", *pytest_arguments]

    def run(share):
        own = {"TMPDIR": tempfile.mkdtemp(dir=folder), "SUITE_SHARE": share}
        told = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(command, cwd=folder, env=variables | own, **told)
        print(done.stdout, end="")
        return done.returncode

    # Not pytest-xdist: some cases' names have their process's port or draws in them.
    is_alone = options.upstream or pytest_arguments
    shares = ["spark"] if options.spark else ["0/1"] if is_alone else ["0/3", "1/3", "2/3"]
    with ThreadPoolExecutor(len(shares)) as threads:
        sys.exit(any(list(threads.map(run, shares))))

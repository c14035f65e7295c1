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
from fnmatch import fnmatch
from pathlib import Path

HERE = Path(__file__).resolve().parent

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cache", type=Path, required=True, help="where the archive is kept")
parser.add_argument("--upstream", action="store_true", help="test upstream, and so the helpers")
options, pytest_arguments = parser.parse_known_args()

# With the archive in place, pip only checks its hash.
download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--require-hashes"]
subprocess.run([*download, "-r", HERE / "requirements.txt", "--dest", options.cache], check=True)

with tempfile.TemporaryDirectory() as folder:
    tests = Path(shutil.copytree(HERE / "helpers", Path(folder, "tests")))
    shutil.copy(HERE / "exceptions.toml", tests)
    with tarfile.open(options.cache / "mosaicml_streaming-0.13.0.tar.gz") as archive:
        for member in archive:
            if fnmatch(member.name, "mosaicml_streaming-0.13.0/tests/test_*.py"):
                (tests / Path(member.name).name).write_bytes(archive.extractfile(member).read())
    (scratch := Path(folder, "scratch")).mkdir()
    variables = {"TMPDIR": str(scratch), "PYTHONPATH": str(HERE.parents[1] / "pybind" / "tests")}
    variables["SUITE_SUBJECT"] = "upstream" if options.upstream else "ours"
    alias = [] if options.upstream else [sys.executable, "-m", "mds_streaming", "run", "--"]
    pytest = [sys.executable, "-m", "pytest", "-q", "--timeout=300", "--disable-warnings"]
    command = [*alias, *pytest, "--import-mode=importlib", *pytest_arguments]
    sys.exit(subprocess.run(command, cwd=folder, env=os.environ | variables).returncode)

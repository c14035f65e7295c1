"""Temporary folders that a killed process doesn't leave behind for good."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mds_streaming import _native


@contextmanager
def scratch_folder() -> Iterator[str]:
    """A temporary folder. If this process is killed, the next to come by removes it."""
    root = Path(_native.scratch_root() or tempfile.gettempdir())
    for other in root.glob("mds-transfer-*"):
        with suppress(OSError), _opened(other) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # An empty one may be so new that its maker hasn't locked it yet.
            if os.listdir(other) or time.time() - other.stat().st_mtime > 60:
                shutil.rmtree(other)
    with (
        tempfile.TemporaryDirectory(prefix="mds-transfer-", dir=root) as folder,
        _opened(folder) as descriptor,
    ):
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield folder


@contextmanager
def _opened(folder: str | Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)

"""A number that sets one job's names of shared memory apart from other jobs' on the node.

The job claims it with a segment that lists its `local` folders, as upstream's jobs do.
"""

import os
import re
import struct
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from mds_streaming.base.constant import BARRIER_FILELOCK, CACHE_FILELOCK, LOCALS, SHM_TO_CLEAN, TICK
from mds_streaming.dataset.rank import process_group
from mds_streaming.dataset.world import World
from mds_streaming.shared.memory import FOLDER, SharedMemory

#: A claim begins with its whole length.
_LENGTH = struct.Struct("<i")


def _get_path(prefix_int: int, name: str) -> str:
    """The name of a job's segment or lock file."""
    return f"{prefix_int:06}_{name}"


def get_shm_prefix(
    streams_local: Sequence[str],
    streams_remote: Sequence[str | None],
    world: World,
    retry: int = 100,
) -> tuple[int, SharedMemory]:
    """The job's number, and its claim. All ranks call this, and get the same on a node.

    `retry` is how many ticks to wait for another job to give up a `local`, or for the claim.
    """
    if twice := sorted({folder for folder in streams_local if streams_local.count(folder) > 1}):
        raise ValueError(f"Reused local directory: {twice}. Provide a different one.")
    claimed = _claim(streams_local, streams_remote, retry) if world.is_local_leader else None
    if process_group():
        sys.modules["torch.distributed"].barrier()
    for _ in range(retry + 1):
        if claimed := claimed or _find_claim(streams_local):
            return claimed
        time.sleep(TICK)
    raise RuntimeError(f"the node's first rank has claimed no shared memory for {streams_local}")


def _claim(
    folders: Sequence[str], remotes: Sequence[str | None], retry: int
) -> tuple[int, SharedMemory]:
    while True:
        try:
            prefix = max(_check_and_find(folders, remotes, name) for name in SHM_TO_CLEAN)
            text = "\0".join([*folders, str(prefix)]).encode()
            claim = SharedMemory(_get_path(prefix, LOCALS), True, _LENGTH.size + len(text))
        except (FileExistsError, ValueError):
            if (retry := retry - 1) < 0:
                raise
            time.sleep(TICK)
        else:
            claim.buf[:] = _LENGTH.pack(claim.size) + text
            return prefix, claim


def _check_and_find(
    streams_local: Sequence[str], streams_remote: Sequence[str | None], shm_name: str
) -> int:
    """The first number under which there is no such segment, and no lock file."""
    cached = {
        folder for folder, remote in zip(streams_local, streams_remote, strict=True) if remote
    }
    for prefix in count():
        locks = (_get_path(prefix, name) for name in [BARRIER_FILELOCK, CACHE_FILELOCK])
        if any(os.path.exists(os.path.join(tempfile.gettempdir(), name)) for name in locks):
            continue
        try:
            taken = SharedMemory(_get_path(prefix, shm_name), False, auto_cleanup=False)
        except PermissionError:
            continue
        except FileNotFoundError:
            break
        if shm_name == LOCALS and cached & set(_folders_in(taken)):
            raise ValueError(
                f"Reused local directory: {streams_local} vs {_folders_in(taken)}. Provide a "
                "different one. After a kill, call `clean_stale_shared_memory`"
            )
    return prefix


def _folders_in(claim: SharedMemory) -> list[str]:
    (length,) = _LENGTH.unpack_from(claim.buf)
    return bytes(claim.buf[_LENGTH.size : length]).decode().split("\0")[:-1]


def _find_claim(folders: Sequence[str]) -> tuple[int, SharedMemory] | None:
    for path in sorted(FOLDER.glob(f"??????_{LOCALS}"), reverse=True):
        with suppress(OSError):
            claim = SharedMemory(path.name, False)
            if _folders_in(claim) == list(folders):
                return int(path.name[:6]), claim
    return None


def remove_stale() -> None:
    """Removes the segments with a job's number that no other process has open."""
    pattern = re.compile(rf"\d{{6}}_({'|'.join(SHM_TO_CLEAN)})")
    stale = {path for path in FOLDER.iterdir() if pattern.fullmatch(path.name)}
    for process in Path("/proc").glob("[0-9]*") if stale else []:
        # Another user's mappings can't be read, but nor can their segments be removed.
        with suppress(OSError):
            mappings = (
                ""
                if process.name == str(os.getpid())
                else (process / "maps").read_text(errors="replace")
            )
            stale = {path for path in stale if f"{path}\n" not in mappings}
    for path in stale:
        with suppress(FileNotFoundError, PermissionError):
            path.unlink()

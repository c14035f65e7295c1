"""A barrier for the processes of a node, which needs no process group."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from mds_streaming.constant import TICK
from mds_streaming.shared.array import SharedArray


def _field(index: int, kind: Callable[[Any], Any]) -> Any:
    return property(
        lambda barrier: kind(barrier._arr[index]),
        lambda barrier, value: barrier._arr.__setitem__(index, value),
    )


class SharedBarrier:
    """Each process makes one with the same two names, or inherits it, and then calls it."""

    #: How many have come to this round.
    num_enter = _field(0, int)
    #: How many have left it, or -1 once all have.
    num_exit = _field(1, int)
    #: It flips when the last one comes.
    flag = _field(2, bool)

    def __init__(self, filelock_path: str, shm_name: str) -> None:
        self.filelock_path = filelock_path
        # Locked, so that nobody can begin to wait before its maker has set it up.
        with self._locked():
            self._arr = SharedArray(3, np.int32, shm_name)
            if self._arr.shm.is_made_here():
                self._arr[:] = (0, -1, True)

    def __call__(self, num_procs: int) -> None:
        """Returns once so many processes have called it."""
        with self._locked():
            flag = self.flag
            self.num_enter += 1
            if self.num_enter >= num_procs:
                self._arr[:] = (0, 0, not flag)
        while self.flag == flag:
            time.sleep(TICK)
        with self._locked():
            self.num_exit = self.num_exit + 1 if self.num_exit + 1 < num_procs else -1

    @contextmanager
    def _locked(self) -> Iterator[None]:
        os.makedirs(os.path.dirname(self.filelock_path) or ".", exist_ok=True)
        with open(self.filelock_path, "a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

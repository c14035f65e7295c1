"""A barrier for the processes of a node, which needs no process group."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

import numpy as np

from mds_streaming.base.constant import TICK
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
        with self._locked(), self._sign_of_waiting() as sign:
            self._arr = SharedArray(3, np.int32, shm_name)
            # It starts afresh, unless others are waiting in it already.
            with suppress(BlockingIOError):
                fcntl.flock(sign, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._arr[:] = (0, -1, True)

    def __call__(self, num_procs: int) -> None:
        """Returns once so many processes have called it."""
        with self._sign_of_waiting() as sign:
            with self._locked():
                fcntl.flock(sign, fcntl.LOCK_SH)
                flag = self.flag
                self.num_enter += 1
                if self.num_enter >= num_procs:
                    self._arr[:] = (0, 0, not flag)
            while self.flag == flag:
                time.sleep(TICK)
            with self._locked():
                self.num_exit = self.num_exit + 1 if self.num_exit + 1 < num_procs else -1

    def _sign_of_waiting(self) -> TextIO:
        """A file on which those who wait have a shared lock."""
        return open(f"{self.filelock_path}.waiting", "a")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        os.makedirs(os.path.dirname(self.filelock_path) or ".", exist_ok=True)
        with open(self.filelock_path, "a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

"""One worker process, which is set up as one of torch's is, and never outlives its parent."""

import os
import random
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

#: How long a worker gets to finish what it is doing, once its parent has hung up.
_SECONDS_TO_EXIT = 2

#: Each side learns of the other's death when their connection closes, so no child may keep a copy.
#: This also keeps the collector from closing one before its owner hangs up, by a stale descriptor.
_UNINHERITED: set[Connection] = set()


def _close_inherited() -> None:
    while _UNINHERITED:
        _UNINHERITED.pop().close()


os.register_at_fork(after_in_child=_close_inherited)


class WorkerProcess:
    """The parent's side. Once it is started, the child runs `work(connection, argument)`."""

    def __init__(self, context: Any, work: Callable[[Connection, Any], None], argument: Any):
        self.connection, self._theirs = context.Pipe()
        _UNINHERITED.add(self.connection)
        self.process = context.Process(
            target=_run, args=(work, self._theirs, argument), daemon=True
        )

    def start(self) -> None:
        try:
            with self._theirs:
                self.process.start()
        except BaseException:
            self.hang_up()
            raise

    def hang_up(self) -> None:
        """Closing wouldn't do, since Rust and other libraries' children may have copies."""
        with suppress(OSError), socket.socket(fileno=os.dup(self.connection.fileno())) as copy:
            copy.shutdown(socket.SHUT_RDWR)
        self.connection.close()
        _UNINHERITED.discard(self.connection)


def stop(workers: Sequence[WorkerProcess]) -> None:
    for worker in workers:
        worker.hang_up()
    deadline = time.monotonic() + _SECONDS_TO_EXIT
    for worker in workers:
        worker.process.join(max(0, deadline - time.monotonic()))
        if worker.process.is_alive():
            worker.process.kill()
            worker.process.join()


def _run(work: Callable[[Connection, Any], None], connection: Connection, argument: Any) -> None:
    _UNINHERITED.add(connection)
    threading.Thread(target=_exit_after_hang_up, args=(connection.fileno(),), daemon=True).start()
    # The parent has hung up, or has had the same Ctrl-C and reports it.
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        work(connection, argument)


def _exit_after_hang_up(descriptor: int) -> None:
    """A parent that was killed can't stop a worker whose function never returns."""
    watch = select.poll()
    watch.register(descriptor, select.POLLHUP)
    watch.poll()
    time.sleep(_SECONDS_TO_EXIT)
    os._exit(0)


@dataclass
class WorkerIdentity:
    """What `get_worker_info` tells."""

    worker: int
    workers: int
    base_seed: int
    dataset: Any

    def assume(self) -> None:
        seed = self.base_seed + self.worker
        random.seed(seed)
        # Where torch is installed, the data set has imported it.
        if not (torch := sys.modules.get("torch")):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            np.random.seed(seed % 2**32)
            return
        # torch has no public way to set a worker up, but for its own loop.
        utils = torch.utils.data._utils
        utils.signal_handling._set_worker_signal_handlers()
        torch.set_num_threads(1)
        torch.manual_seed(seed)
        np.random.seed(utils.worker._generate_state(self.base_seed, self.worker))
        utils.worker._worker_info = utils.worker.WorkerInfo(
            id=self.worker, num_workers=self.workers, seed=seed, dataset=self.dataset
        )

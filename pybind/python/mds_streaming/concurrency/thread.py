"""One worker thread. Python's exit waits for a `ThreadPoolExecutor`'s, even if that is blocked."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from mds_streaming.concurrency import exiting

T = TypeVar("T")

_Tasks = SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]


class WorkerThread:
    """A daemon that runs calls in turn. If `initialize` raises, each of them raises that."""

    def __init__(self, name: str, initialize: Callable[[], object] | None = None) -> None:
        exiting.close_gate_at_exit()
        self._tasks: _Tasks = SimpleQueue()
        self.initialized: Future[object] = Future()
        self._tasks.put((self.initialized, initialize or int))
        threading.Thread(target=_run, args=(self._tasks,), name=name, daemon=True).start()

    def submit(self, call: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._tasks.put((future, partial(_after, self.initialized, call)))
        return future

    def close(self) -> None:
        """It ends after the calls that were submitted and not cancelled."""
        self._tasks.put(None)

    __del__ = close


def _after(initialized: Future[object], call: Callable[[], T]) -> T:
    initialized.result()
    return call()


def _run(tasks: _Tasks) -> None:
    for future, call in iter(tasks.get, None):
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(exiting.run_user_code(call))
            except BaseException as error:
                future.set_exception(error)
        # While it is idle, it mustn't keep its owner alive.
        del future, call

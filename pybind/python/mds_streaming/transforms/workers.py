"""The workers that run a pipeline's Python functions, one call at a time. Rust does all else."""

import multiprocessing
import os
import pickle
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from queue import SimpleQueue
from typing import Any

from mds_streaming import _generators, _native
from mds_streaming.concurrency import timed_out
from mds_streaming.concurrency.process import WorkerIdentity, WorkerProcess, stop
from mds_streaming.concurrency.thread import WorkerThread
from mds_streaming.transforms.call import Call, FunctionCall, Named
from mds_streaming.transforms.pickling import pickle_exception, pickle_result

Initializer = Callable[[int], None] | None


class NoWorkers:
    """Each function runs on the thread that gathers."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls = calls

    def transform(self, number: int) -> _native.Transform:
        """The call of this number, as Rust takes it."""
        call = self._calls[number]
        direct = call.direct() if type(call) is FunctionCall else None
        return _native.Transform.of_function(call, call.is_generator, direct)

    def has_calls(self) -> bool:
        return bool(self._calls)

    def is_usable(self) -> bool:
        return True


class Threads(NoWorkers):
    """They end when no transform refers to them."""

    def __init__(
        self, calls: Sequence[Call], count: int, initialize: Initializer, timeout: float | None
    ) -> None:
        super().__init__(calls)
        self._idle: SimpleQueue[WorkerThread] = SimpleQueue()
        for worker in range(count):
            thread = WorkerThread(
                f"mds-worker-{worker}", initialize and partial(initialize, worker)
            )
            if not wait([thread.initialized], timeout).done:
                raise timed_out(timeout or 0)
            thread.initialized.result()
            self._idle.put(thread)

    def transform(self, number: int) -> _native.Transform:
        call = self._calls[number]
        return _native.Transform.of_function(partial(self._run, call), call.is_generator)

    def _run(self, call: Call, *arguments: Any) -> list[Named]:
        thread = self._idle.get()
        try:
            return thread.submit(partial(call, *arguments)).result()
        finally:
            self._idle.put(thread)


class Processes(NoWorkers):
    """They end when nothing refers to this."""

    def __init__(
        self,
        calls: Sequence[Call],
        identities: Sequence[WorkerIdentity],
        initialize: Initializer,
        timeout: float | None,
        context: Any,
    ) -> None:
        super().__init__(calls)
        self._owner = os.getpid()
        self._workers: list[WorkerProcess] = []
        if multiprocessing.current_process().daemon:
            raise ValueError(
                "a daemon process, such as a DataLoader's worker, can't start workers of its own: "
                "pass `workers=0` or `num_workers=0`"
            )
        if context is None or isinstance(context, str):
            context = multiprocessing.get_context(context)
        try:
            for identity in identities:
                worker = WorkerProcess(context, _work, _Assignment(calls, identity, initialize))
                worker.start()
                self._workers.append(worker)
            for worker in self._workers:
                _wait_until_ready(worker, timeout)
        except BaseException:
            self.close()
            raise
        ends = [(worker.process.pid, worker.connection.fileno()) for worker in self._workers]
        self._native = _native.Processes(ends)

    def transform(self, number: int) -> _native.Transform:
        return _native.Transform.in_processes(
            self._native, number, self._calls[number].is_generator
        )

    def is_usable(self) -> bool:
        return all(worker.process.is_alive() for worker in self._workers)

    def close(self) -> None:
        workers, self._workers = self._workers, []
        if self._owner == os.getpid():
            stop(workers)

    __del__ = close


class Persistent:
    """A loader's `persistent_workers`, in place of a number of workers."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.running: NoWorkers | None = None

    def close(self) -> None:
        self.running = None


def _wait_until_ready(worker: WorkerProcess, timeout: float | None) -> None:
    try:
        if not worker.connection.poll(timeout):
            raise timed_out(timeout or 0)
        failure = worker.connection.recv_bytes()
    except (EOFError, ConnectionError):
        raise RuntimeError(
            f"DataLoader worker (pid {worker.process.pid}) exited unexpectedly as it started: see "
            "its message above, or pass `num_workers=0`"
        ) from None
    if failure:
        raise pickle.loads(failure)


@dataclass
class _Assignment:
    calls: Sequence[Call]
    identity: WorkerIdentity
    initialize: Initializer

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned worker gets bytes, so that it can report what it fails to load."""
        try:
            return bytes, (bytes(ForkingPickler.dumps(vars(self))),)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise _unreachable(error) from error


def _unreachable(error: Exception) -> TypeError:
    return TypeError(
        f"a function or the data set can't reach a worker process ({error}): define it at the top "
        "level of a module, or pass `num_workers=0` (to `batches`, `workers=0`)"
    )


def _work(connection: Connection, given: _Assignment | bytes) -> None:
    # The trainer gets the same Ctrl-C, and hangs up.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        assignment = _load(given) if isinstance(given, bytes) else given
        assignment.identity.assume()
        if assignment.initialize:
            assignment.initialize(assignment.identity.worker)
    except Exception as error:
        return connection.send_bytes(pickle_exception(error))
    connection.send_bytes(b"")
    calls = [partial(_seeded, call) for call in assignment.calls]
    with suppress(OSError):
        _native.serve_functions(connection.fileno(), calls, pickle_result, pickle_exception)


def _load(pickled: bytes) -> _Assignment:
    try:
        return _Assignment(**pickle.loads(pickled))
    except Exception as error:
        raise _unreachable(error) from error


def _seeded(call: Call, values: Named, seed: int, sample_id: int) -> list[Named]:
    _generators.seed_all(seed)
    return call(values, seed, sample_id)

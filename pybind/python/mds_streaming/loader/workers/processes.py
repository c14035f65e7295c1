"""The loader's side of its worker processes."""

import os
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from multiprocessing.reduction import send_handle
from typing import Any, TypeVar

from torch.utils.data._utils import signal_handling

from mds_streaming.concurrency import timed_out
from mds_streaming.concurrency.process import WorkerIdentity, WorkerProcess, stop
from mds_streaming.loader.workers import ring
from mds_streaming.loader.workers.maker import Progress, Recipe, Resumption
from mds_streaming.loader.workers.pool import Delivery, Pool
from mds_streaming.loader.workers.worker import Assignment, work

T = TypeVar("T")


class _Process(WorkerProcess):
    def __init__(self, context: Any, assignment: Assignment) -> None:
        super().__init__(context, work, assignment)
        descriptor = ring.new_file()
        self.ring = ring.RingReader(descriptor)
        send_handle(self.connection, descriptor, 0)
        self.unanswered = 0
        self.start()


class Processes(Pool):
    def __init__(
        self,
        recipe: Recipe,
        count: int,
        initialize: Callable[[int], None] | None,
        timeout: float,
        context: Any,
        base_seed: int,
    ) -> None:
        self._owner = os.getpid()
        self._timeout = timeout or None
        self._workers: list[_Process] = []
        self._is_watched = False
        for worker in range(count):
            identity = WorkerIdentity(worker, count, base_seed, recipe.dataset)
            self._workers.append(_Process(context, Assignment(recipe, identity, initialize)))
        # torch's handler then raises in the main thread as soon as one dies, with the cause.
        signal_handling._set_worker_pids(id(self), tuple(own.process.pid for own in self._workers))  # type: ignore[attr-defined]
        signal_handling._set_SIGCHLD_handler()
        self._is_watched = True

    def is_usable(self) -> bool:
        # torch's SIGCHLD handler reports a death at any line of the main thread, even in the
        # training step, so this pool may not have seen it.
        return not self.is_closed and all(own.process.is_alive() for own in self._workers)

    def begin(self, resumptions: Sequence[Resumption]) -> None:
        for worker, process in enumerate(self._workers):
            while process.unanswered:
                self.receive(worker)
        for process, resumption in zip(self._workers, resumptions, strict=True):
            self._talk(process.connection.send, resumption)

    def request(self, worker: int) -> None:
        process = self._workers[worker]
        self._talk(process.connection.send, process.ring.released())
        process.unanswered += 1

    def ready(self, workers: Sequence[int], may_wait: bool) -> int | None:
        connections = {self._workers[worker].connection: worker for worker in workers}
        answered = self._talk(wait, connections, self._timeout if may_wait else 0)
        if may_wait and not answered:
            raise timed_out(self._timeout or 0)
        return next((worker for own, worker in connections.items() if own in answered), None)

    def receive(self, worker: int) -> Delivery | None:
        process = self._workers[worker]
        if self._timeout:
            self.ready([worker], may_wait=True)
        answer = self._talk(process.connection.recv)
        process.unanswered -= 1
        if answer is None:
            return None
        receipt, progress = answer
        parcel = process.ring.read(ring.Receipt(*receipt))
        return Delivery(worker, parcel, progress and Progress(*progress))

    def _talk(self, call: Callable[..., T], *arguments: Any) -> T:
        try:
            return call(*arguments)
        except (EOFError, ConnectionError, RuntimeError) as error:
            self._stop_watching()
            # A connection closes a moment before its process can be waited for.
            ended = wait([own.process.sentinel for own in self._workers], 1)
            dead = [str(own.process.pid) for own in self._workers if own.process.sentinel in ended]
            self.close()
            if not dead:
                raise
            raise RuntimeError(
                f"DataLoader worker (pid(s) {', '.join(dead)}) exited unexpectedly"
            ) from error
        except BaseException:
            # Half of a message may have been read.
            self.close()
            raise

    def _stop_watching(self) -> None:
        if self._is_watched:
            self._is_watched = False
            signal_handling._remove_worker_pids(id(self))  # type: ignore[attr-defined]

    def close(self) -> None:
        if self.is_closed or self._owner != os.getpid():
            return
        self.is_closed = True
        self._stop_watching()
        stop(self._workers)
        for own in self._workers:
            own.ring.close()

    #: Trainers end a loader's persistent workers by this name.
    _shutdown_workers = close
    __del__ = close

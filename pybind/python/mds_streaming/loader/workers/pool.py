"""Asking workers for batches in turn, in the order that torch's DataLoader has."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch._utils import ExceptionWrapper
from torch.utils.data._utils.pin_memory import pin_memory

from mds_streaming import _native
from mds_streaming.concurrency.parcel import Parcel
from mds_streaming.concurrency.thread import WorkerThread
from mds_streaming.loader.workers.maker import Progress, Resumption

#: How long a pass that is left early waits for the batch that is being pinned.
_SECONDS_FOR_A_BATCH = 5


@dataclass
class Delivery:
    worker: int
    #: A batch, or its parcel, or the worker's exception.
    content: Any
    #: `None` with an exception.
    progress: Progress | None

    def upload(self, uploader: _native.Uploader) -> None:
        if self.progress:
            self.content = (
                self.content if isinstance(self.content, Parcel) else Parcel.of(self.content)
            )
            self.content.upload(uploader)

    def open(self) -> "Delivery":
        if isinstance(self.content, Parcel):
            self.content = self.content.open()
        if isinstance(self.content, ExceptionWrapper):
            self.content.reraise()  # type: ignore[no-untyped-call]
        return self


Deliveries = Generator[Delivery, None, None]


@dataclass
class Turns:
    """How a pass takes its workers' batches."""

    resumptions: Sequence[Resumption]
    first_worker: int
    #: How many batches each worker is asked for ahead.
    ahead: int
    is_in_order: bool
    uploader: _native.Uploader | None


class Pool(ABC):
    """A loader's workers. Each answers its requests in their order."""

    is_closed = False
    _passes = 0

    @abstractmethod
    def begin(self, resumptions: Sequence[Resumption]) -> None:
        """Has each worker open a pass. What is left of an earlier one is dropped."""

    @abstractmethod
    def request(self, worker: int) -> None: ...

    @abstractmethod
    def ready(self, workers: Sequence[int], may_wait: bool) -> int | None:
        """The first of these that has an answer."""

    @abstractmethod
    def receive(self, worker: int) -> Delivery | None:
        """`None` if its pass has ended."""

    @abstractmethod
    def close(self) -> None: ...

    def is_usable(self) -> bool:
        """Whether it can serve another pass."""
        return not self.is_closed

    def deliveries(self, turns: Turns) -> Deliveries:
        self._passes = own_pass = self._passes + 1
        self.begin(turns.resumptions)
        waiting = deque(range(len(turns.resumptions)))
        waiting.rotate(-turns.first_worker)
        for worker in list(waiting) * turns.ahead:
            self.request(worker)
        early = None
        while delivery := early or self._next(waiting, turns, may_wait=True):
            # The next upload runs while this batch is trained on.
            early = self._next(waiting, turns, may_wait=False) if turns.uploader else None
            yield delivery.open()
            if self._passes != own_pass:
                raise RuntimeError("the persistent workers have gone on to another iterator")

    def _next(self, waiting: deque[int], turns: Turns, may_wait: bool) -> Delivery | None:
        while waiting:
            worker: int | None = waiting[0]
            if not (turns.is_in_order and may_wait):
                worker = self.ready([waiting[0]] if turns.is_in_order else waiting, may_wait)
            if worker is None:
                return None
            waiting.remove(worker)
            if delivery := self.receive(worker):
                waiting.append(worker)
                self.request(worker)
                if turns.uploader:
                    delivery.upload(turns.uploader)
                return delivery
        return None


def pinned(workers: Pool, deliveries: Deliveries, is_ahead: bool) -> Deliveries:
    """Pins each batch. If `is_ahead`, another thread does, while the one before is trained on."""

    def next_pinned() -> Delivery | None:
        delivery = next(deliveries, None)
        if delivery:
            delivery.content = pin_memory(delivery.content)  # type: ignore[no-untyped-call]
        return delivery

    if not is_ahead:
        yield from iter(next_pinned, None)
        return
    # The first opens the pass, which is this thread's to do.
    delivery = next_pinned()
    thread = WorkerThread("mds-pin", partial(torch.cuda.set_device, torch.cuda.current_device()))
    while delivery:
        coming = thread.submit(next_pinned)
        try:
            yield delivery
        except GeneratorExit:
            # Another pass must not share the workers with that thread, which may be blocked.
            if not wait([coming], _SECONDS_FOR_A_BATCH).done:
                workers.close()
            raise
        delivery = coming.result()

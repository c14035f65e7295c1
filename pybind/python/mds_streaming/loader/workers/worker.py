"""What runs in one of a loader's worker processes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any

import torch
from torch import Tensor
from torch._utils import ExceptionWrapper
from torch.utils.data._utils import collate

from mds_streaming.concurrency.parcel import Parcel
from mds_streaming.concurrency.process import WorkerIdentity
from mds_streaming.loader.workers.maker import Maker, Recipe, Resumption
from mds_streaming.loader.workers.ring import RingWriter


@dataclass
class Assignment:
    recipe: Recipe
    identity: WorkerIdentity
    initialize: Callable[[int], None] | None


def work(connection: Connection, assignment: Assignment) -> None:
    """Each message is a pass's `Resumption`, or the released slots with a request for a batch."""
    worker = _Worker(assignment, RingWriter(recv_handle(connection)))
    while True:
        message = connection.recv()
        if isinstance(message, Resumption):
            worker.begin(message)
        else:
            worker.ring.release(message)
            connection.send(worker.answer())


class _Worker:
    def __init__(self, assignment: Assignment, ring: RingWriter) -> None:
        self._assignment = assignment
        self.ring = ring
        self._maker: Maker | None = None
        self._failure: ExceptionWrapper | None = None
        self._is_initialized = False
        assignment.identity.assume()
        stackers = collate.default_collate_fn_map
        if stackers[Tensor] is collate.collate_tensor_fn:
            stackers[Tensor] = partial(_stack, ring)

    def begin(self, resumption: Resumption) -> None:
        assignment = self._assignment
        self._maker = self._failure = None
        try:
            if assignment.initialize and not self._is_initialized:
                assignment.initialize(assignment.identity.worker)
            self._is_initialized = True
            self._maker = Maker(assignment.recipe, resumption)
        except Exception:
            self._failure = self._wrap_exception()

    def answer(self) -> tuple[Any, Any] | None:
        """A receipt and the progress, which an exception lacks. `None` at the pass's end."""
        try:
            made = self._maker and self._maker.next_batch()
            if made:
                batch, progress = made
                return tuple(self.ring.write(Parcel.of(batch))), tuple(progress)
        except Exception:
            self._failure = self._wrap_exception()
        self._maker = None
        failure, self._failure = self._failure, None
        return (tuple(self.ring.write(Parcel.of(failure))), None) if failure else None

    def _wrap_exception(self) -> ExceptionWrapper:
        where = f"in DataLoader worker process {self._assignment.identity.worker}"
        wrapped = ExceptionWrapper(where=where)  # type: ignore[no-untyped-call]
        if "<locals>" in wrapped.exc_type.__qualname__:
            # Such a class can't be pickled.
            wrapped.exc_type = RuntimeError
        return wrapped


def _stack(ring: RingWriter, tensors: list[Tensor], **options: Any) -> Any:
    """`default_collate`'s stacking, into the ring. torch's would make a segment in /dev/shm."""
    first = tensors[0]
    if first.is_nested or first.layout != torch.strided:
        return collate.collate_tensor_fn(tensors, **options)
    shape = (len(tensors), *first.shape)
    memory = ring.allocate(len(tensors) * first.nbytes) if first.is_cpu else None
    if memory is None:
        return torch.stack(tensors, out=torch.empty(shape, dtype=first.dtype, device=first.device))
    return torch.stack(tensors, out=torch.from_numpy(memory).view(first.dtype).view(shape))

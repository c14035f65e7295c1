"""Workers that are threads of this process, or this thread itself."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial

from torch._utils import ExceptionWrapper

from mds_streaming.concurrency import timed_out
from mds_streaming.concurrency.thread import WorkerThread
from mds_streaming.dataset.state.cursor import Cursor
from mds_streaming.loader.workers.maker import Maker, Recipe, Resumption
from mds_streaming.loader.workers.pool import Delivery, Pool


class NoWorkers(Pool):
    """Makes each batch when it is asked for."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe

    def begin(self, resumptions: Sequence[Resumption]) -> None:
        self._maker = Maker(self._recipe, resumptions[0])

    def request(self, worker: int) -> None:
        pass

    def ready(self, workers: Sequence[int], may_wait: bool) -> int | None:
        return 0 if may_wait else None

    def receive(self, worker: int) -> Delivery | None:
        made = self._maker.next_batch()
        return made and Delivery(worker, *made)

    def close(self) -> None:
        self.is_closed = True


class Threads(Pool):
    """They share the data set, and each reads the samples that a worker process would."""

    def __init__(
        self, recipe: Recipe, count: int, initialize: Callable[[int], None] | None, timeout: float
    ) -> None:
        self._recipe = recipe
        self._timeout = timeout or None
        self._threads = [_Thread(worker, initialize) for worker in range(count)]

    def begin(self, resumptions: Sequence[Resumption]) -> None:
        dataset = self._recipe.dataset
        dataset._refuse_loss()
        start = dataset._passes.open_pass_of_threads(dataset._job())
        for worker, (thread, resumption) in enumerate(zip(self._threads, resumptions, strict=True)):
            cursor = Cursor(start, resumption.taken, (worker, len(self._threads)))
            thread.begin(Maker(self._recipe, resumption, cursor))

    def request(self, worker: int) -> None:
        self._threads[worker].request()

    def ready(self, workers: Sequence[int], may_wait: bool) -> int | None:
        oldest = {self._threads[worker].answers[0]: worker for worker in workers}
        done, _ = wait(oldest, self._timeout if may_wait else 0, FIRST_COMPLETED)
        if may_wait and not done:
            raise timed_out(self._timeout or 0)
        return next((worker for answer, worker in oldest.items() if answer in done), None)

    def receive(self, worker: int) -> Delivery | None:
        self.ready([worker], may_wait=True)
        return self._threads[worker].answers.popleft().result()

    def close(self) -> None:
        self.is_closed = True
        for thread in self._threads:
            thread.cancel()
            thread.thread.close()


class _Thread:
    def __init__(self, worker: int, initialize: Callable[[int], None] | None) -> None:
        self._worker = worker
        self.thread = WorkerThread(f"mds-worker-{worker}")
        self.answers: deque[Future[Delivery | None]] = deque()
        self._initialized = self.thread.submit(partial(initialize, worker) if initialize else int)

    def cancel(self) -> None:
        while self.answers:
            self.answers.pop().cancel()

    def begin(self, maker: Maker) -> None:
        self.cancel()
        self._maker = maker

    def request(self) -> None:
        self.answers.append(self.thread.submit(partial(self._answer, self._maker)))

    def _answer(self, maker: Maker) -> Delivery | None:
        try:
            self._initialized.result()
            made = maker.next_batch()
        except Exception:
            where = f"in DataLoader worker thread {self._worker}"
            return Delivery(self._worker, ExceptionWrapper(where=where), None)  # type: ignore[no-untyped-call]
        return made and Delivery(self._worker, *made)

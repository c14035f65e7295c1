"""The soak's ranks: processes that take one step at a time, when they are told to."""

import faulthandler
import gc
import multiprocessing
import os
import signal
import time
from contextlib import suppress
from itertools import count, islice

from support import our_threads, wait_until

FORK = multiprocessing.get_context("fork")


def steps(loader):
    for _ in count():
        for batch in loader:
            yield batch, loader.state_dict()


def serve_rank(rank, orders, resume):
    os.setpgid(0, 0)
    faulthandler.register(signal.SIGUSR1)
    gc.freeze()
    batches = iter([])
    while True:
        order, *given = orders.recv()
        if order == "resume":
            del batches
            # Or a worker that is forked next would collect the last loader, and complain.
            gc.collect()
            batches = resume(rank, *given)
        elif order == "close":
            batches = iter([])
            orders.send(None)
        elif order == "settle":
            gc.collect()
            wait_until(lambda: not (our_threads() or multiprocessing.active_children()))
            orders.send(None)
        elif order == "step":
            orders.send(next(batches))
        elif order == "lose a worker":
            # torch raises once it notices, unless the worker had just finished its epoch.
            with suppress(RuntimeError):
                for worker in multiprocessing.active_children()[:1]:
                    worker.kill()
                    list(islice(batches, 20))
                    worker.join()
                    time.sleep(0.05)
            orders.send(None)


class Rank:
    def __init__(self, number, resume):
        """`resume` takes the rank's number and what the order gives, and returns its steps."""
        self.orders, theirs = FORK.Pipe()
        self.process = FORK.Process(target=serve_rank, args=(number, theirs, resume))
        self.process.start()
        os.setpgid(self.process.pid, self.process.pid)
        theirs.close()

    def answer(self):
        if not self.orders.poll(100):
            os.killpg(self.process.pid, signal.SIGUSR1)
            time.sleep(1)
            raise TimeoutError("a rank hangs, where the stacks above show")
        return self.orders.recv()

    def kill(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.join()

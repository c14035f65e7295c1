"""Runs tasks in child processes, so that a crash, a hang or a CUDA error costs only its own row.

The children are forked, which spares each the import of torch. So this process must never use CUDA.
"""

import atexit
import multiprocessing
import os
import signal
import sys
import time
import traceback
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from gpu_checks.rig import Rig
from gpu_checks.task import NotMeasured, Task, summary

PASSED, FAILED, NOT_MEASURED = "ok", "FAILED", "not measured"

#: What a task may take beyond its work, for starting CUDA, importing and writing its data.
SETUP_SECONDS = 45
EXIT_SECONDS = 3


@dataclass(frozen=True)
class Outcome:
    task: Task
    result: str
    cells: dict[str, str]


@dataclass(frozen=True)
class Runner:
    device: str
    folder: Path
    effort: float
    #: When all must be over, by `time.monotonic`.
    end: float

    def run(self, tasks):
        outcomes = []
        while left := tasks[len(outcomes) :]:
            together = list(takewhile(lambda task: task.process == left[0].process, left))
            with self._child(together) as (process, pipe):
                for _ in together:
                    outcomes.append(self._await(process, pipe, tasks[len(outcomes) :]))
                    # After some of CUDA's errors, every later call in that process fails.
                    if outcomes[-1].result == FAILED:
                        break
        return outcomes

    def _await(self, process, pipe, tasks):
        """The outcome of the first task. Time is kept back for the others."""
        start = time.monotonic()
        own, *later = (task.seconds * self.effort for task in tasks)
        left = max(0, self.end - start)
        fair_share = left * own / (own + sum(later))
        limit = min(2 * own + SETUP_SECONDS, max(fair_share, left - 1.3 * sum(later)))
        result, cells = FAILED, {"note": f"stopped after {limit:.0f} s: a hang, or a slow machine"}
        # A dead child's workers may hold its pipe open, so its death is looked for too.
        while time.monotonic() < start + limit and process.is_alive() and not pipe.poll(0.1):
            pass
        with suppress(EOFError):
            if pipe.poll():
                return _logged(Outcome(tasks[0], *pipe.recv()), start)
        process.join(0.1)
        if process.exitcode is not None:
            cells = {"note": f"its process ended with code {process.exitcode}"}
        _kill(process)
        return _logged(Outcome(tasks[0], result, cells), start)

    @contextmanager
    def _child(self, tasks):
        context = multiprocessing.get_context("fork")
        pipe, childs_end = context.Pipe(duplex=False)
        process = context.Process(target=self._serve, args=(tasks, childs_end))
        process.start()
        childs_end.close()
        try:
            yield process, pipe
            process.join(max(0, min(EXIT_SECONDS, self.end - time.monotonic())))
        finally:
            _kill(process)
            pipe.close()

    def _serve(self, tasks, pipe):
        os.setsid()
        # Only the tables go to standard output.
        os.dup2(2, 1)
        # Upstream frees its shared memory at exit, which a forked child skips before Python 3.12.4.
        atexit._clear()
        rig = None
        for task in tasks:
            try:
                rig = rig or Rig(self.device, self.folder)
                found = task.run(rig, task.seconds * self.effort)
                # An error of queued work belongs to this row.
                rig.synchronize()
                pipe.send((PASSED, found if isinstance(found, dict) else {"note": found}))
            except NotMeasured as reason:
                pipe.send((NOT_MEASURED, {"note": summary(reason)}))
            except Exception as error:
                traceback.print_exc()
                pipe.send((FAILED, {"note": summary(error)}))
                break
        atexit._run_exitfuncs()


def _kill(process):
    """With its workers, which are in its process group."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.join(1)


def _logged(outcome, start):
    seconds, cells = time.monotonic() - start, "; ".join(outcome.cells.values())
    print(f"{seconds:5.1f} s  {outcome.result}: {outcome.task.name}: {cells}", file=sys.stderr)
    return outcome

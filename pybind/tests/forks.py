"""Scripts and ranks, forked from a process that has imported torch and the trainers.

Those imports take many times longer than most scripts.
"""

import atexit
import multiprocessing
import os
import runpy
import signal
import socket
import sys
import tempfile
import textwrap
import time
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path
from unittest import mock

PRELOADED = [
    "accelerate",
    "lightning",
    "torch._dynamo",
    "torch.distributed.checkpoint",
    "torchdata.stateful_dataloader",
    "transformers.models.llama.modeling_llama",
    "transformers.trainer",
]
_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(PRELOADED)


def offline_hub():
    """The variables with which Hugging Face's models come from those that `make` has fetched."""
    return {"HF_HUB_CACHE": f"{os.environ['MDS_TEST_PACKAGES']}/hub", "HF_HUB_OFFLINE": "1"}


def _become(script, arguments, variables, folder, log):
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    for descriptor in [1, 2]:
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), descriptor)
    # As in a process of its own, whose workers are forked and whose exit runs its handlers.
    multiprocessing.set_start_method("fork", force=True)
    atexit._clear()
    sys.argv = [script, *arguments]
    sys.path.insert(0, os.path.dirname(script))
    runpy.run_path(script, run_name="__main__")
    atexit._run_exitfuncs()


def _run(script, arguments, each_variables, cwd, fails):
    """Ends all processes once one fails, as a launcher does."""
    # The libraries read these as they are imported.
    at_import = {**offline_hub(), "OMP_NUM_THREADS": "1"}
    with tempfile.NamedTemporaryFile("r") as log, mock.patch.dict(os.environ, at_import):
        common = (os.path.abspath(script), [str(it) for it in arguments])
        processes = [
            _SERVER.Process(
                target=_become, args=(*common, os.environ | own, cwd or os.getcwd(), log.name)
            )
            for own in each_variables
        ]
        for process in processes:
            process.start()
        try:
            deadline = time.monotonic() + 280
            while not any(it.exitcode for it in processes) and (
                running := [it.sentinel for it in processes if it.exitcode is None]
            ):
                assert wait(running, deadline - time.monotonic()), f"it hangs: {log.read()}"
            has_failed = any(it.exitcode for it in processes)
        finally:
            for process in processes:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.join()
        printed = log.read()
    assert has_failed == fails, printed[-9000:]
    return printed


def run_script(script, *arguments, env=None, cwd=None):
    """What a script prints, once it has succeeded."""
    return _run(script, arguments, [env or {}], cwd, False)


def run_code(code, *arguments, **options):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "example.py").write_text(textwrap.dedent(code))
        return run_script(Path(folder, "example.py"), *arguments, **options)


def run_ranks(script, *arguments, ranks=2, env=None, fails=False):
    """The same on several ranks, with the variables that torchrun would set."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        master = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    common = {**master, "GLOO_SOCKET_IFNAME": "lo", "GROUP_RANK": "0", **(env or {})}
    common |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(ranks))
    each = [common | dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank)) for rank in range(ranks)]
    return _run(script, arguments, each, None, fails)

"""Upstream's named shared memory, for programs that use it themselves."""

import multiprocessing
import os
import random
import subprocess
import sys
import time
import uuid
from pathlib import Path

import numpy as np
import pytest

from mds_streaming.base.shared import (
    SharedArray,
    SharedBarrier,
    SharedMemory,
    SharedScalar,
    get_shm_prefix,
)
from mds_streaming.base.util import clean_stale_shared_memory
from mds_streaming.base.world import World
from support import result_of, start_light, wait_until


@pytest.fixture
def name():
    return uuid.uuid4().hex


def test_another_process_shares_numbers_and_only_their_maker_removes_them(name):
    array = SharedArray((2, 3), np.int16, name)
    scalar = SharedScalar(np.float64, f"{name}-scalar")
    array[1] = 7
    code = """
        import numpy as np
        from mds_streaming.base.shared import SharedArray, SharedMemory, SharedScalar
        SharedScalar(np.float64, sys.argv[1] + "-scalar").set(0.5)
        SharedMemory(sys.argv[1] + "-own", True, 1)
        print(SharedArray((2, 3), np.int16, sys.argv[1]).numpy().tolist())
    """
    assert result_of(start_light(code, name)) == [[0, 0, 0], [7, 7, 7]] and scalar.get() == 0.5
    assert {path.name for path in Path("/dev/shm").glob(f"{name}*")} == {name, f"{name}-scalar"}
    with pytest.raises(FileExistsError):
        SharedMemory(name, True, 1)
    array.shm.cleanup()
    with pytest.raises(FileNotFoundError):
        SharedMemory(name, False)


def test_nobody_passes_a_barrier_before_all_have_come(name, tmp_path):
    rounds = SharedArray(3, np.int64, f"{name}-rounds")

    def take_part(number):
        barrier = SharedBarrier(str(tmp_path / "lock"), name)
        draw = random.Random(number)
        for round in range(1, 30):
            time.sleep(draw.random() / 200)
            rounds[number] = round
            barrier(3)
            assert rounds.numpy().min() >= round

    fork = multiprocessing.get_context("fork")
    others = [fork.Process(target=take_part, args=(number,), daemon=True) for number in (1, 2)]
    made = SharedBarrier(str(tmp_path / "lock"), name)
    for other in others:
        other.start()
    # Opening it again in its maker must not forget those who wait.
    wait_until(lambda: made.num_enter == 2)
    take_part(0)
    for other in others:
        other.join()
    assert [other.exitcode for other in others] == [0, 0]


def test_a_nodes_ranks_agree_on_a_prefix_that_no_other_job_has(name):
    first, claim = get_shm_prefix([name], ["remote"], World(1, 2, 1, 0))
    other, other_claim = get_shm_prefix([f"{name}-other"], ["remote"], World(1, 2, 1, 0))
    assert get_shm_prefix([name], ["remote"], World(1, 2, 1, 1))[0] == first != other
    with pytest.raises(ValueError, match="Reused local directory"):
        get_shm_prefix([name], ["remote"], World(1, 2, 1, 0), retry=0)
    claim.cleanup()
    other_claim.cleanup()


def test_cleaning_spares_what_a_live_process_has_open():
    stale, live = (
        Path(f"/dev/shm/9{os.getpid() % 100_000:05}_{name}") for name in ["resume", "barrier"]
    )
    code = "import mmap, sys\nfile = open(sys.argv[1], 'r+b')\n"
    code += "held = mmap.mmap(file.fileno(), 0)\nprint()\ninput()"
    for path in (stale, live):
        path.write_bytes(b"1")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", code, live], **pipes) as holder:
        holder.stdout.readline()
        clean_stale_shared_memory()
        assert (stale.exists(), live.exists()) == (False, True)
        holder.communicate(b"\n")
    live.unlink()

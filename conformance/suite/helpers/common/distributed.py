"""Tests that run in each of several gloo ranks."""

import multiprocessing
import os
import tempfile


class DistributedTest:
    world_size = 2


def run_in_ranks(test, size):
    import torch.distributed

    def rank(number, meeting_place):
        places = dict.fromkeys(["RANK", "LOCAL_RANK"], str(number))
        sizes = dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(size))
        os.environ.update(places, **sizes, GLOO_SOCKET_IFNAME="lo")
        torch.distributed.init_process_group("gloo", meeting_place, rank=number, world_size=size)
        test()
        torch.distributed.barrier()

    with tempfile.TemporaryDirectory() as folder:
        fork, place = multiprocessing.get_context("fork"), f"file://{folder}/meeting"
        ranks = [
            fork.Process(target=rank, args=(number, place), daemon=True) for number in range(size)
        ]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join(120)
    assert [process.exitcode for process in ranks] == [0] * size

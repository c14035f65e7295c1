"""The device under test, and the folder for its data."""

import os
import time
from contextlib import nullcontext
from itertools import count

import torch

from gpu_checks.task import NotMeasured

MIB = 1 << 20


class Rig:
    def __init__(self, device, folder):
        self.device, self.folder = torch.device(device), folder
        self.is_gpu = self.device.type == "cuda"
        self.cores = len(os.sched_getaffinity(0))
        # As under torchrun. Torch's idle threads spin, which would take cores from every loader.
        torch.set_num_threads(1)
        if self.is_gpu:
            self.device = torch.device("cuda", self.device.index or 0)
            torch.cuda.set_device(self.device)
            self.properties = torch.cuda.get_device_properties(self.device)
            # The first time also loads the kernel.
            for _ in range(2):
                start = time.perf_counter()
                torch.cuda._sleep(10**8)
                self.synchronize()
                self._cycles_per_second = 10**8 / (time.perf_counter() - start)

    def require_gpu(self):
        if not self.is_gpu:
            raise NotMeasured("needs a GPU")

    def synchronize(self):
        if self.is_gpu:
            torch.cuda.synchronize(self.device)

    def keep_busy(self, seconds):
        """Queues about that much work on the current stream, and doesn't wait for it."""
        if self.is_gpu and seconds:
            torch.cuda._sleep(int(seconds * self._cycles_per_second))

    def side_stream(self):
        return torch.cuda.stream(torch.cuda.Stream(self.device)) if self.is_gpu else nullcontext()


def rounds(seconds, least=1, most=None):
    """Counts from 0 until the time is up."""
    end = time.monotonic() + seconds
    for number in count():
        if number == most or (number >= least and time.monotonic() > end):
            return
        yield number

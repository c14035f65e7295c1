"""Leaving the global random generators as they were."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded_aside(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seeds those of `random`, numpy and the CPU, and then restores them and the device's."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    kind = device.type if device else "cpu"
    with torch.random.fork_rng([] if kind == "cpu" else [device], device_type=kind):
        random.seed(seed)
        # Both are Mersenne Twisters, which would draw alike without the third word.
        np.random.seed([seed & 0xFFFFFFFF, seed >> 32, 1])
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(of_python)
            np.random.set_state(of_numpy)

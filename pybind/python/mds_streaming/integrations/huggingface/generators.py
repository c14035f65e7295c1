"""Leaving the global random generators as they were."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from mds_streaming import _generators


@contextmanager
def seeded_aside(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seeds those of `random`, numpy and the CPU, and then restores them and the device's."""
    kind = device.type if device else "cpu"
    devices = [] if kind == "cpu" else [device]
    with torch.random.fork_rng(devices, device_type=kind), _generators.restored():
        _generators.seed_all(seed)
        yield

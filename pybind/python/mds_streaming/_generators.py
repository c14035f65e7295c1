"""The global random generators of `random`, numpy and torch's CPU."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def seed_all(seed: int) -> None:
    random.seed(seed)
    # Both are Mersenne Twisters, which would draw alike without the third word.
    np.random.seed([seed & 0xFFFFFFFF, seed >> 32, 1])
    if torch := sys.modules.get("torch"):
        # `torch.manual_seed` would go through every kind of device, which is slow.
        torch.default_generator.manual_seed(seed)


@contextmanager
def restored() -> Iterator[Callable[[], bool]]:
    """Leaves them as they were. What it gives tells whether any has been drawn from since."""
    torch = sys.modules.get("torch")

    def states() -> tuple[Any, Any, Any]:
        return random.getstate(), np.random.get_state(), torch and torch.get_rng_state()

    def have_moved() -> bool:
        now = states()
        return (
            now[0] != of_python
            or not all(map(np.array_equal, now[1], of_numpy))
            or bool(torch and not now[2].equal(of_torch))
        )

    of_python, of_numpy, of_torch = states()
    try:
        yield have_moved
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
        if torch:
            torch.set_rng_state(of_torch)

"""Runs Python code that one of Rust's threads asks for."""

import atexit
import functools
from collections.abc import Callable, Sequence
from typing import Any

from mds_streaming import _native


def run(
    target: Any,
    method: str,
    arguments: Sequence[Any],
    reply: Callable[[Any, BaseException | None], None],
) -> None:
    try:
        result = getattr(target, method)(*arguments)
    except BaseException as error:
        reply(None, error)
    else:
        reply(result, None)


@functools.cache
def close_gate_at_exit() -> None:
    """Needed before any of Rust's threads may ask for the GIL."""
    atexit.register(_native.refuse_callbacks)

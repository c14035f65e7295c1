"""Runs Python code that one of Rust's threads asks for."""

import atexit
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


atexit.register(_native.refuse_callbacks)

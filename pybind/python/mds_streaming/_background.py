"""Runs Python code that one of Rust's threads asks for."""

from collections.abc import Callable, Sequence
from typing import Any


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

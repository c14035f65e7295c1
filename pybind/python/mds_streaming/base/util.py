"""Small helpers that programs import from upstream."""

import os
import random
import time
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from typing import Any

from mds_streaming.formats.sizes import bytes_to_int, number_abbrev_to_int
from mds_streaming.writer.merge import (
    _format_remote_index_files,
    _merge_index_from_list,
    _merge_index_from_root,
    merge_index,
)

__all__ = [
    "_format_remote_index_files",
    "_merge_index_from_list",
    "_merge_index_from_root",
    "bytes_to_int",
    "clean_stale_shared_memory",
    "get_import_exception_message",
    "get_list_arg",
    "merge_index",
    "number_abbrev_to_int",
    "retry",
    "wait_for_file_to_exist",
]


def clean_stale_shared_memory() -> None:
    """Removes what a killed job of upstream's, or of `get_shm_prefix`, left in shared memory.

    Reading leaves nothing there. What a live process has open is left alone.
    """
    import_module("mds_streaming.shared.prefix").remove_stale()


def get_list_arg(text: str) -> list[str]:
    """The items in a flag's value, which has commas between them."""
    return text.split(",") if text else []


def get_import_exception_message(package_name: str, extra_deps: str) -> str:
    """Says which extra brings a missing package."""
    return f"{package_name} is needed: pip install 'mds-streaming[{extra_deps}]'"


def wait_for_file_to_exist(
    filename: str, poll_interval: float, timeout: float, err_msg: str
) -> None:
    """Returns once there is such a file, or raises `RuntimeError` after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not os.path.exists(filename):
        if time.monotonic() > deadline:
            raise RuntimeError(f"{err_msg} (waited for {timeout} s)")
        time.sleep(poll_interval)


def retry(
    exc_class: Any = Exception,
    clean_up_fn: Callable[[], None] | None = None,
    num_attempts: int = 3,
    initial_backoff: float = 1.0,
    max_jitter: float = 0.5,
) -> Any:
    """A decorator, with or without arguments, that calls a function again when it raises.

    Args:
        exc_class: The exception to catch, or several.
        clean_up_fn: Called after each failure.
        num_attempts: How often to call in all.
        initial_backoff: Seconds before the second call. Each later pause is twice as long.
        max_jitter: The most seconds that are added to a pause, at random.
    """
    if num_attempts < 1:
        raise ValueError(f"`num_attempts` must be at least 1, but is {num_attempts}")

    def decorate(caught: Any, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def persist(*args: Any, **kwargs: Any) -> Any:
            for attempt in range(num_attempts):
                try:
                    return function(*args, **kwargs)
                except caught:
                    if clean_up_fn:
                        clean_up_fn()
                    if attempt == num_attempts - 1:
                        raise
                time.sleep(initial_backoff * 2**attempt + random.uniform(0, max_jitter))

        return persist

    if callable(exc_class) and not isinstance(exc_class, type):
        return decorate(Exception, exc_class)
    return partial(decorate, exc_class if isinstance(exc_class, type) else tuple(exc_class))

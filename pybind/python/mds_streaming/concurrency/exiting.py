"""Ending the user's code that is still running on other threads when the program exits.

Waiting for it could take for ever. But a thread that is left running is torn down when it next
wants the GIL, and inside a C++ library such as torch, that aborts the process.
"""

import atexit
import ctypes
import functools
import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from mds_streaming import _native

T = TypeVar("T")

#: Calls get this long to end by themselves, and are then interrupted.
_SECONDS_TO_FINISH = 1
#: An interrupt acts only between Python's instructions, so native code gets this long to return.
_SECONDS_TO_RETURN = 10

_IS_EXITING = threading.Event()
_THREADS_IN_USER_CODE: set[int] = set()
os.register_at_fork(after_in_child=_THREADS_IN_USER_CODE.clear)


def _note_user_code(is_inside: bool) -> None:
    if is_inside:
        _THREADS_IN_USER_CODE.add(threading.get_ident())
    else:
        _THREADS_IN_USER_CODE.discard(threading.get_ident())


_native.provide(note_user_code=_note_user_code)


def run_user_code(call: Callable[[], T]) -> T:
    """For a background thread."""
    _note_user_code(True)
    try:
        if _IS_EXITING.is_set():
            raise SystemExit
        return call()
    finally:
        _note_user_code(False)


@functools.cache
def close_gate_at_exit() -> None:
    """Needed before any of Rust's threads may ask for the GIL, or any thread runs a user's code."""
    atexit.register(_end_calls)


def _end_calls() -> None:
    _IS_EXITING.set()
    began = time.monotonic()
    _native.refuse_callbacks()
    _wait_until(began + _SECONDS_TO_FINISH)
    for thread in list(_THREADS_IN_USER_CODE):
        interrupt = ctypes.pythonapi.PyThreadState_SetAsyncExc
        interrupt(ctypes.c_ulong(thread), ctypes.py_object(SystemExit))
    while _THREADS_IN_USER_CODE and time.monotonic() < began + _SECONDS_TO_RETURN:
        used = time.process_time()
        _wait_until(time.monotonic() + 0.5)
        # Nothing computes, so what is left is blocked, and safe to leave behind.
        if time.process_time() - used < 0.02:
            return


def _wait_until(deadline: float) -> None:
    while _THREADS_IN_USER_CODE and time.monotonic() < deadline:
        time.sleep(0.02)

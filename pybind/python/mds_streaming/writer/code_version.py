"""A hash of a function's code, which tells `derive` whether earlier results are still its own."""

import functools
import hashlib
import inspect
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType

_LITERALS = (bool, int, float, complex, str, bytes, type(None), type(...))


def code_version(*functions: object) -> str:
    """It follows their code, and that of the functions they name in their own modules.

    Values that they read don't count: jobs that share the work differ in some, such as a device.
    """
    seen: set[CodeType] = set()
    words = [word for function in functions for word in _words_of(function, seen)]
    return hashlib.blake2s(repr(words).encode(), digest_size=8).hexdigest()


def _words_of(function: object, seen: set[CodeType]) -> Iterator[object]:
    if isinstance(function, functools.partial):
        for given in [function.func, *function.args, *function.keywords.values()]:
            if given is function.func or inspect.isfunction(given):
                yield from _words_of(given, seen)
    elif inspect.ismethod(function):
        yield from _words_of_class(type(function.__self__), function.__func__, seen)
    elif inspect.isfunction(wrapped := getattr(function, "__wrapped__", None)):
        yield from _words_of(wrapped, seen)
        if inspect.isfunction(function) and _is_own(function, wrapped):
            yield from _words_of_function(function, seen)
    elif inspect.isfunction(function):
        yield from _words_of_function(function, seen)
    else:
        yield getattr(function, "__qualname__", type(function).__qualname__)
        yield from _words_of_class(type(function), None, seen)


def _is_own(wrapper: FunctionType, wrapped: FunctionType) -> bool:
    """Whether a decorator is of the function's module. A library's may differ by machine."""
    return wrapper.__globals__ is wrapped.__globals__


def _words_of_class(kind: type, method: object, seen: set[CodeType]) -> Iterator[object]:
    """An object's methods call each other, so all count that its class defines."""
    methods = [value for _, value in sorted(vars(kind).items()) if inspect.isfunction(value)]
    for function in [method, *methods] if method else methods:
        yield from _words_of(function, seen)


def _words_of_function(function: FunctionType, seen: set[CodeType]) -> Iterator[object]:
    if function.__code__ in seen:
        return
    seen.add(function.__code__)
    yield _spelled(function.__code__)
    yield _spelled((function.__defaults__, tuple((function.__kwdefaults__ or {}).values())))
    named = [function.__globals__.get(name) for name in _names_in(function.__code__)]
    named = [it for it in named if getattr(it, "__module__", None) == function.__module__]
    for cell in function.__closure__ or ():
        # A cell is empty until its variable is set.
        with suppress(ValueError):
            named.append(cell.cell_contents)
    for other in named:
        if inspect.isfunction(other) or isinstance(other, functools.partial):
            yield from _words_of(other, seen)
        elif getattr(other, "__module__", None) == function.__module__:
            yield from _words_of_class(
                other if isinstance(other, type) else type(other), None, seen
            )


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _spelled(value: object) -> object:
    """Without files, line numbers, addresses, or any order that differs between processes."""
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _spelled(value.co_consts)
    if isinstance(value, tuple):
        return [_spelled(item) for item in value]
    if isinstance(value, frozenset):
        return sorted(repr(_spelled(item)) for item in value)
    return value if isinstance(value, _LITERALS) else None

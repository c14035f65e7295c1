"""A URL and how to reach it, as Rust takes them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from mds_streaming import _native
from mds_streaming.storage import clients
from mds_streaming.storage.hook import Client, Hook

DEFAULT_TIMEOUT = 60.0

T = TypeVar("T")


@dataclass(frozen=True)
class Remote:
    """It is pickled into spawned workers, and a user's class with it."""

    url: str = field(repr=False)
    retries: int = 2
    timeout: float = DEFAULT_TIMEOUT
    options: Mapping[str, Any] | None = field(default=None, repr=False)
    is_written: bool = False
    #: Makes a client from a user's class.
    custom: Callable[["Remote"], Client] | None = None

    def hook(self) -> Hook | None:
        """What Rust calls back, or `None` if it does the work itself."""
        scheme = scheme_of(self.url)
        make = self.custom or clients.BY_SCHEME.get(scheme)
        if scheme == "hf" and self.is_written:
            make = make or clients.Hub
        if make is None and _native.is_native(self.url):
            return None
        return Hook(self, partial(make or clients.for_fsspec(self.url), self))

    def settings(self) -> dict[str, str]:
        """The options as text, for a store of Rust's."""
        given = (self.options or {}).items()
        return {name: str(value) for name, value in given if value is not None}


def scheme_of(url: str) -> str:
    """A URL's scheme, or nothing for a path. Unity Catalog has one of its own, as upstream."""
    return "dbfs-uc" if f"{url}/".startswith("dbfs:/Volumes/") else _native.scheme_of(url) or ""


def subclasses(cls: type[T]) -> Iterator[type[T]]:
    """All classes derived from one, the newest first."""
    for child in reversed(cls.__subclasses__()):
        yield from subclasses(child)
        yield child

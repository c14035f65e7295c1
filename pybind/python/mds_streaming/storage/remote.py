"""A store as Rust takes it: an address, and the Python code that serves it, if any does."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from mds_streaming import _background, _native
from mds_streaming.concurrency import exiting
from mds_streaming.storage import clients, credentials
from mds_streaming.storage.address import DEFAULT_TIMEOUT, Address
from mds_streaming.storage.hook import Client, Hook

__all__ = ["DEFAULT_TIMEOUT", "Remote", "scheme_of", "subclasses"]

T = TypeVar("T")


@dataclass(frozen=True)
class Remote(Address):
    """It is pickled into spawned workers, and a user's class with it."""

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

    def at(self, url: str) -> "Remote":
        """Another folder. It is reached in the same way, if it is on the same server."""
        if scheme_of(url) != scheme_of(self.url):
            return Remote(url, self.retries, self.timeout)
        own, other = (_native.server_of(place, self.settings()) for place in (self.url, url))
        return replace(self, url=url, options=self.options if own == other else None)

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


def _s3_error(message: str, status: int, code: str | None) -> OSError | None:
    # A program that catches botocore's errors, as it must under upstream, has imported them.
    if "botocore.exceptions" not in sys.modules:
        return None
    from mds_streaming.storage.boto_errors import make

    return make(message, status, code)


exiting.close_gate_at_exit()
_native.provide(run_method=_background.run, credentials=credentials, s3_error=_s3_error)

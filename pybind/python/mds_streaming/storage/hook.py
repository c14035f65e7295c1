"""The Python side of a store that Rust can't talk to by itself."""

import os
import traceback
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from mds_streaming.storage.address import Address
from mds_streaming.storage.scratch import scratch_folder


class Revision(NamedTuple):
    """What tells one writing of a file from another. A store leaves out what it doesn't know."""

    size: int | None = None
    version: str | None = None
    #: Seconds since 1970.
    modified: float | None = None


class Client(ABC):
    """One connection to a folder, used by one thread at a time. Names are below that folder."""

    @abstractmethod
    def get(self, name: str, local: str) -> None:
        """Copies a file to `local`, or raises `FileNotFoundError`."""

    def get_start(self, name: str, local: str, size: int) -> None:
        """Copies at least the first `size` bytes of a file, if it has them."""
        self.get(name, local)

    def revision(self, name: str) -> Revision:
        """Looks a file up, or raises `FileNotFoundError`. A store that can't tells nothing."""
        return Revision()

    @abstractmethod
    def put(self, name: str, local: str) -> None:
        """Stores a copy of `local`."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Removes a file. If it isn't there, this may raise `FileNotFoundError`."""

    @abstractmethod
    def names(self) -> Iterable[str]:
        """All files, at any depth. If there is no folder, this may raise `FileNotFoundError`."""

    def translate(self, error: Exception) -> Exception:
        """The built-in exception that one of an SDK's stands for, if any."""
        return error

    def close(self) -> None:  # noqa: B027
        """Ends the connection."""


class Hook:
    """Rust calls these methods from many threads, and in forked workers too."""

    def __init__(self, remote: Address, connect: Callable[[], Client]) -> None:
        self._connect, self._secrets = connect, _secrets_of(remote)
        self._idle: dict[int, list[Client]] = {}
        self._downloads: dict[str, str] = {}
        weakref.finalize(self, _close_all, self._idle)

    def fetch(self, name: str, start_size: str | None) -> tuple[int, Revision]:
        """A descriptor of the file or its start, which has no name by then, and its revision."""
        with scratch_folder() as folder, self._client() as client:
            local = os.path.join(folder, os.path.basename(name))
            self._downloads[folder] = name
            try:
                if start_size is None:
                    client.get(name, local)
                else:
                    client.get_start(name, local, int(start_size))
            finally:
                del self._downloads[folder]
            # Afterwards, so that new bytes can't pass for an older revision's.
            revision = client.revision(name)
            return os.open(local, os.O_RDONLY), revision

    def bytes_so_far(self, name: str) -> int:
        """How much the fetches of a file have written, under whatever temporary names."""
        total = 0
        for folder, fetched in list(self._downloads.items()):
            if fetched == name:
                with suppress(OSError):
                    total += sum(file.stat().st_size for file in os.scandir(folder))
        return total

    def revision(self, name: str) -> Revision:
        with self._client() as client:
            return client.revision(name)

    def put(self, name: str, local: str) -> None:
        with self._client() as client:
            client.put(name, local)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError), self._client() as client:
            client.delete(name)

    def names(self) -> list[str]:
        with suppress(FileNotFoundError), self._client() as client:
            return list(client.names())
        return []

    def check(self) -> None:
        with self._client():
            pass

    @contextmanager
    def _client(self) -> Iterator[Client]:
        idle, client = self._idle.setdefault(os.getpid(), []), None
        try:
            with suppress(IndexError):
                client = idle.pop()
            client = client or self._connect()
            yield client
        except Exception as raised:
            error = client.translate(raised) if client else raised
            # The connection may be what failed, so the next attempt makes another.
            _close_all({os.getpid(): [client] if client else []})
            told = "".join(traceback.format_exception(raised))
            if any(secret in told for secret in self._secrets):
                raise self._without_secrets(error) from None
            if error is raised:
                raise
            raise error from raised
        idle.append(client)

    def _without_secrets(self, error: Exception) -> OSError:
        message = f"{type(error).__name__}: {error}"
        for secret in self._secrets:
            message = message.replace(secret, "***")
        return (FileNotFoundError if isinstance(error, FileNotFoundError) else OSError)(message)


def _secrets_of(remote: Address) -> list[str]:
    words = ("key", "pass", "secret", "token")
    options = (remote.options or {}).items()
    found = [value for name, value in options if any(word in name for word in words)]
    with suppress(ValueError):
        parts = urlsplit(remote.url)
        found += [parts.password, unquote(parts.password or ""), parts.query]
    return [secret for secret in found if secret and isinstance(secret, str)]


#: Collecting a parent's client could close its connection under the parent.
_INHERITED: list[Any] = []


def _close_all(idle: dict[int, list[Client]]) -> None:
    for client in idle.pop(os.getpid(), []):
        with suppress(Exception):
            client.close()
    _INHERITED.extend(idle.values())

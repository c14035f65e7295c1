"""Any scheme that fsspec knows."""

import posixpath
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module

from mds_streaming import _native
from mds_streaming.storage.address import Address
from mds_streaming.storage.clients._library import library
from mds_streaming.storage.hook import Client, Revision


class Fsspec(Client):
    """Options go to the file system's constructor."""

    def __init__(self, remote: Address) -> None:
        # fsspec's shared instances would be used by several threads at once.
        options = {"skip_instance_cache": True, **(remote.options or {})}
        self._system, root = library("fsspec", "fsspec").url_to_fs(remote.url, **options)
        self._root = posixpath.join(root, "")

    def get(self, name: str, local: str) -> None:
        self._system.get_file(self._root + name, local)

    def get_start(self, name: str, local: str, size: int) -> None:
        with self._system.open(self._root + name, "rb") as body, open(local, "wb") as file:
            file.write(body.read(size))

    def revision(self, name: str) -> Revision:
        path, modified = self._root + name, None
        # A listing that fsspec remembers would hide a rewrite.
        self._system.invalidate_cache()
        with suppress(NotImplementedError):
            modified = self._system.modified(path).timestamp()
        return Revision(modified=modified)

    def put(self, name: str, local: str) -> None:
        self._system.makedirs(posixpath.dirname(self._root + name), exist_ok=True)
        self._system.put_file(local, self._root + name)

    def delete(self, name: str) -> None:
        if self._system.exists(self._root + name):
            self._system.rm_file(self._root + name)

    def names(self) -> Iterable[str]:
        root = self._root.lstrip("/")
        return (path.lstrip("/").removeprefix(root) for path in self._system.find(self._root))


def fsspec_knows(scheme: str) -> bool:
    """Whether fsspec is installed, and a file system for the scheme."""
    try:
        import_module("fsspec").get_filesystem_class(scheme)
    except (ImportError, ValueError):
        return False
    return True


def for_fsspec(url: str) -> type[Fsspec]:
    if not fsspec_knows(_native.scheme_of(url) or ""):
        raise ValueError(
            f"Unsupported remote path: {_native.printable(url)} (Invalid Cloud provider "
            "prefix). Add a `CloudDownloader` or `CloudUploader` subclass for it, or install "
            "fsspec and a file system for it"
        )
    return Fsspec

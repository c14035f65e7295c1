"""Upstream's downloader classes. Subclass `CloudDownloader` to read from a scheme of your own."""

import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from inspect import isabstract
from typing import Any, ClassVar

from mds_streaming import _native
from mds_streaming.storage.clients import fsspec_knows
from mds_streaming.storage.hook import Client
from mds_streaming.storage.remote import DEFAULT_TIMEOUT, Remote, scheme_of, subclasses

#: The codes in a `ClientError` from S3 that mean that the file is absent, or may not be read.
BOTOCORE_CLIENT_ERROR_CODES = {"403", "404", "NoSuchKey"}


class CloudDownloader(ABC):
    """Copies single files from one kind of storage.

    A subclass serves the scheme that its `_client_identifier` names. To take over a built-in
    scheme, also put it into `DOWNLOADER_MAPPINGS`. Each instance is used by one thread at a time,
    gets the `storage_options` as its arguments, and must keep to `timeout` by itself.
    """

    @classmethod
    def get(cls, remote_dir: str | None = None) -> "CloudDownloader":
        """A downloader for a path or URL."""
        scheme = scheme_of(remote_dir or "")
        found = _class_for(scheme)
        if found is None and not (_native.is_native(remote_dir or "") or fsspec_knows(scheme)):
            raise ValueError(f"Unsupported remote path: {_native.printable(remote_dir or '')}")
        return found() if found else _AnyDownloader()

    @classmethod
    def direct_download(
        cls, remote: str | None, local: str, timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        """Copies one file, with a downloader that is made for it."""
        downloader = cls.get(remote)
        try:
            downloader.download(remote, local, timeout)
        finally:
            downloader.clean_up()

    def download(self, remote: str | None, local: str, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Copies a file to `local`, unless one is there already."""
        if os.path.exists(local):
            return
        if not remote:
            raise ValueError(
                f"{_native.printable(local)} doesn't exist, so a path to remote dataset must be "
                "provided"
            )
        self._validate_remote_path(remote)
        os.makedirs(os.path.dirname(local) or ".", exist_ok=True)
        self._download_file_impl(remote, local, timeout)

    @staticmethod
    @abstractmethod
    def _client_identifier() -> str:
        """The scheme that this class serves."""

    @abstractmethod
    def clean_up(self) -> None:
        """Ends any connection."""

    @abstractmethod
    def _download_file_impl(self, remote: str, local: str, timeout: float) -> None:
        """Copies a file, and gives up after `timeout` seconds without progress."""

    def _validate_remote_path(self, remote: str) -> None:
        scheme = self._client_identifier()
        if scheme not in (scheme_of(remote), _native.scheme_of(remote)):
            start = "path prefix to be `dbfs:/Volumes`" if scheme == "dbfs-uc" else None
            expected = start or f"remote path to start with url scheme of `{scheme}`"
            raise ValueError(f"Expected {expected}, but it is {_native.printable(remote)}")


class _BuiltIn(CloudDownloader):
    """A view of the store that data sets use for the same scheme."""

    _scheme: ClassVar[str]

    def __init_subclass__(cls, scheme: str | None = None) -> None:
        if scheme is not None:
            cls._scheme, DOWNLOADER_MAPPINGS[scheme] = scheme, cls

    @classmethod
    def _client_identifier(cls) -> str:
        return cls._scheme

    def clean_up(self) -> None:
        pass

    def _download_file_impl(self, remote: str, local: str, timeout: float) -> None:
        folder, name = _native.split_location(remote)
        _native.Store(Remote(folder, timeout=timeout)).download(name, local)


class _AnyDownloader(_BuiltIn):
    def _validate_remote_path(self, remote: str) -> None:
        pass


#: The class for each scheme.
DOWNLOADER_MAPPINGS: dict[str, type[CloudDownloader]] = {}


# fmt: off
class LocalDownloader(_BuiltIn, scheme=""): ...
class S3Downloader(_BuiltIn, scheme="s3"): ...
class GCSDownloader(_BuiltIn, scheme="gs"): ...
class AzureDownloader(_BuiltIn, scheme="azure"): ...
class AzureDataLakeDownloader(_BuiltIn, scheme="azure-dl"): ...
class HFDownloader(_BuiltIn, scheme="hf"): ...
class SFTPDownloader(_BuiltIn, scheme="sftp"): ...
class OCIDownloader(_BuiltIn, scheme="oci"): ...
class DBFSDownloader(_BuiltIn, scheme="dbfs"): ...
class DatabricksUnityCatalogDownloader(_BuiltIn, scheme="dbfs-uc"): ...
# fmt: on


class AlipanDownloader(_BuiltIn):
    """Only a base for your own subclass: no client for Alipan is built in."""

    _scheme = "alipan"


def _class_for(scheme: str) -> type[CloudDownloader] | None:
    if scheme in DOWNLOADER_MAPPINGS:
        return DOWNLOADER_MAPPINGS[scheme]
    for cls in subclasses(CloudDownloader):  # type: ignore[type-abstract]
        with suppress(TypeError, AttributeError):
            if not isabstract(cls) and cls._client_identifier() == scheme:
                return cls
    return None


def remote_for_reading(
    url: str, retries: int, timeout: float, options: Mapping[str, Any] | None = None
) -> Remote:
    """A folder to read from, through the user's class if there is one for its scheme."""
    cls = _class_for(scheme_of(url))
    custom = partial(_ThroughDownloader, cls) if cls and cls.__module__ != __name__ else None
    return Remote(url, retries, timeout, options, custom=custom)


class ReadOnlyClient(Client):
    """A client that has only `get`."""

    def put(self, name: str, local: str) -> None:
        raise TypeError("a downloader can only read")

    def delete(self, name: str) -> None:
        raise TypeError("a downloader can only read")

    def names(self) -> Iterable[str]:
        raise TypeError("a downloader can't list files")


class _ThroughDownloader(ReadOnlyClient):
    def __init__(self, cls: type[CloudDownloader], remote: Remote) -> None:
        self._downloader, self._remote = cls(**remote.options or {}), remote

    def get(self, name: str, local: str) -> None:
        url = posixpath.join(self._remote.url, name)
        self._downloader.download(url, local, self._remote.timeout)

    def close(self) -> None:
        self._downloader.clean_up()

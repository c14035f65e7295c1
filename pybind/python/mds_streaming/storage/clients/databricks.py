"""`dbfs:/` and its volumes, through Databricks' SDK."""

import os
import posixpath
import shutil
from collections.abc import Iterable, Iterator
from typing import Any

from mds_streaming.storage.address import Address
from mds_streaming.storage.clients._library import by_status, library, seconds_of
from mds_streaming.storage.hook import Client, Revision


class _Databricks(Client):
    """Options go to the SDK's `Config`."""

    def __init__(self, remote: Address) -> None:
        self._sdk = library("databricks.sdk", "databricks")
        seconds = max(1, round(remote.timeout))
        limits = {"http_timeout_seconds": seconds, "retry_timeout_seconds": seconds}
        config = self._sdk.core.Config(**limits | dict(remote.options or {}))
        self._workspace = self._sdk.WorkspaceClient(config=config)
        self._root = posixpath.join("/", remote.url.removeprefix("dbfs:").strip("/"), "")

    @property
    def _api(self) -> Any:
        raise NotImplementedError

    def _open(self, name: str) -> Any:
        raise NotImplementedError

    def get(self, name: str, local: str) -> None:
        with self._open(name) as body, open(local, "wb") as file:
            shutil.copyfileobj(body, file, 1 << 20)

    def get_start(self, name: str, local: str, size: int) -> None:
        with self._open(name) as body, open(local, "wb") as file:
            while file.tell() < size and (piece := body.read(size - file.tell())):
                file.write(piece)

    def put(self, name: str, local: str) -> None:
        with open(local, "rb") as file:
            self._api.upload(self._root + name, file, overwrite=True)

    def delete(self, name: str) -> None:
        self._api.delete(self._root + name)

    def translate(self, error: Exception) -> Exception:
        errors = self._sdk.errors
        kinds = {errors.NotFound: 404, errors.PermissionDenied: 403, errors.Unauthenticated: 401}
        return by_status(
            next((kinds[kind] for kind in kinds if isinstance(error, kind)), None), error
        )


class Dbfs(_Databricks):
    @property
    def _api(self) -> Any:
        return self._workspace.dbfs

    def _open(self, name: str) -> Any:
        return self._api.download(self._root + name)

    def revision(self, name: str) -> Revision:
        milliseconds = self._api.get_status(self._root + name).modification_time
        return Revision(modified=milliseconds / 1000 if milliseconds else None)

    def names(self) -> Iterable[str]:
        found = self._api.list(self._root, recursive=True)
        return (entry.path.removeprefix(self._root) for entry in found if not entry.is_dir)


class Volume(_Databricks):
    @property
    def _api(self) -> Any:
        return self._workspace.files

    def _open(self, name: str) -> Any:
        return self._api.download(self._root + name).contents

    def revision(self, name: str) -> Revision:
        found = self._api.get_metadata(self._root + name)
        return Revision(modified=seconds_of(found.last_modified))

    def put(self, name: str, local: str) -> None:
        super().put(name, local)
        # Volumes have been known to accept a file and keep only part of it.
        size, kept = os.path.getsize(local), self._api.get_metadata(self._root + name)
        if int(kept.content_length) != size:
            raise OSError(f"{size} bytes were sent, but the volume has {kept.content_length}")

    def names(self, below: str = "") -> Iterator[str]:
        for entry in self._api.list_directory_contents((self._root + below).rstrip("/")):
            name = entry.path.removeprefix(self._root)
            yield from self.names(name) if entry.is_directory else [name]

"""Upstream's uploader classes. Subclass `CloudUploader` to write to a scheme of your own."""

import os
import posixpath
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from enum import Enum
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from mds_streaming import _native
from mds_streaming.storage.clients import fsspec_knows
from mds_streaming.storage.download import remote_for_reading
from mds_streaming.storage.hook import Client, Revision
from mds_streaming.storage.remote import DEFAULT_TIMEOUT, Remote, scheme_of, subclasses
from mds_streaming.storage.scratch import scratch_folder

Path = str | os.PathLike[str]
Out = Path | Sequence[Path]

#: The class for each scheme, or its name.
UPLOADERS: dict[str, "str | type[CloudUploader]"] = {
    "": "LocalUploader",
    "alipan": "AlipanUploader",
    "azure": "AzureUploader",
    "azure-dl": "AzureDataLakeUploader",
    "dbfs": "DBFSUploader",
    "dbfs:/Volumes": "DatabricksUnityCatalogUploader",
    "file": "LocalUploader",
    "gs": "GCSUploader",
    "hf": "HFUploader",
    "oci": "OCIUploader",
    "s3": "S3Uploader",
    "sftp": "_BuiltIn",
}


def split_out(out: Out) -> tuple[str | None, str | None]:
    """The local folder and the remote, either of which may be absent."""
    if isinstance(out, (str, os.PathLike)):
        place = os.fspath(out)
        return (None, place) if _native.scheme_of(place) else (place, None)
    if len(out) != 2:
        raise ValueError("Invalid `out` argument: give one place, or (local, remote)")
    return os.fspath(out[0]), os.fspath(out[1]) if out[1] else None


class CloudUploader:
    """Copies files from the folder `local` to the folder `remote`.

    A subclass implements `upload_file`, and goes into `UPLOADERS` under its scheme.

    Args:
        out: A folder, a URL, or a pair of a folder and a remote.
        keep_local: Whether a file stays in the folder once it is uploaded.
        progress_bar: Whether a subclass should show progress.
        retry: How often a failed upload is tried again.
        exist_ok: Whether the folder may hold files already.
    """

    def __init__(
        self,
        out: Out,
        keep_local: bool = False,
        progress_bar: bool = False,
        retry: int = 2,
        exist_ok: bool = False,
    ) -> None:
        local, self.remote = split_out(out)
        _required_class(self.remote)
        self.keep_local, self.progress_bar, self.retry = keep_local, progress_bar, retry
        self.local = local or tempfile.mkdtemp()
        os.makedirs(self.local, exist_ok=True)
        if not exist_ok and os.listdir(self.local):
            raise FileExistsError(f"Directory is not empty: {_native.printable(self.local)}")

    @classmethod
    def get(
        cls,
        out: Out,
        keep_local: bool = False,
        progress_bar: bool = False,
        retry: int = 2,
        exist_ok: bool = False,
    ) -> Any:
        """An uploader of the class that suits `out`."""
        remote = split_out(out)[1]
        if isinstance(out, (list, tuple)) and out[1] is None:
            raise ValueError("Invalid Cloud provider prefix: the pair in `out` has no remote")
        return _required_class(remote)(out, keep_local, progress_bar, retry, exist_ok)

    def upload_file(self, filename: str) -> None:
        """Copies one file of `local`, and then calls `clear_local`."""
        raise NotImplementedError(f"{type(self).__name__}.upload_file is not implemented")

    def list_objects(self, prefix: str | None = None) -> list[str] | None:
        """The files whose names start with `prefix`, each by its path below the URL's host."""
        raise NotImplementedError(f"{type(self).__name__}.list_objects is not implemented")

    def clear_local(self, local: str) -> None:
        """Removes an uploaded file, unless it is to be kept."""
        if not self.keep_local and os.path.isfile(local):
            os.remove(local)


class _BuiltIn(CloudUploader):
    """A view of the store that writers use for the same scheme."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.remote:
            self.check_bucket_exists(self.remote)

    def _store(self, url: str) -> _native.Store:
        return _native.Store(Remote(url, self.retry, is_written=True))

    def check_bucket_exists(self, remote: str) -> None:
        """Raises if it is plain already that nothing can be stored."""
        self._store(remote).check_writable()

    def upload_file(self, filename: str) -> None:
        path = os.path.join(self.local, filename)
        os.stat(path)
        if self.remote and not _native.is_same_folder(self.remote, self.local):
            self._store(self.remote).upload(filename, path)
            self.clear_local(path)

    def list_objects(self, prefix: str | None = None) -> list[str]:
        return self._list(self.remote or self.local, prefix)

    def _list(self, url: str, prefix: str | None) -> list[str]:
        root = urlsplit(url).path.lstrip("/") if _native.scheme_of(url) else url
        names = self._store(url).names()
        return [posixpath.join(root, name) for name in names if name.startswith(prefix or "")]


class LocalUploader(_BuiltIn):
    """Copies files to another folder, if there is one."""

    def list_objects(self, prefix: str | None = None) -> list[str]:
        """The paths of the files in `local` whose names start with `prefix`."""
        return self._list(self.local, prefix)


# fmt: off
class S3Uploader(_BuiltIn): ...
class AzureUploader(_BuiltIn): ...
class AzureDataLakeUploader(_BuiltIn): ...
class HFUploader(_BuiltIn): ...
class OCIUploader(_BuiltIn): ...
class DatabricksUploader(_BuiltIn): ...
class DBFSUploader(DatabricksUploader): ...
class DatabricksUnityCatalogUploader(DatabricksUploader): ...
# fmt: on


class GCSAuthentication(Enum):
    """The kinds of credentials for Google Cloud."""

    HMAC = 1
    SERVICE_ACCOUNT = 2


class GCSUploader(_BuiltIn):
    @property
    def authentication(self) -> GCSAuthentication:
        """Keys in `GCS_KEY` and `GCS_SECRET` come before any other credentials."""
        has_keys = os.environ.get("GCS_KEY") and os.environ.get("GCS_SECRET")
        return GCSAuthentication.HMAC if has_keys else GCSAuthentication.SERVICE_ACCOUNT


class AlipanUploader(CloudUploader):
    """Only a base for your own subclass: no client for Alipan is built in."""


def _class_for(url: str | None) -> type[CloudUploader] | None:
    scheme = scheme_of(url or "")
    found = UPLOADERS.get("dbfs:/Volumes" if scheme == "dbfs-uc" else scheme)
    if not isinstance(found, str):
        return found
    derived = (cls for cls in subclasses(CloudUploader) if cls.__name__ == found)
    return globals().get(found) or next(derived, None)


def _required_class(url: str | None) -> type[CloudUploader]:
    found, scheme = _class_for(url), scheme_of(url or "")
    if found is None and not fsspec_knows(scheme):
        raise ValueError(f"Invalid Cloud provider prefix: {scheme}")
    return found or _BuiltIn


def remote_for_writing(url: str, retries: int, options: Mapping[str, Any] | None = None) -> Remote:
    """A folder to write to, through the user's class if there is one for its scheme."""
    cls = _class_for(url)
    if cls is None or cls.__module__ == __name__:
        return Remote(url, retries, options=options, is_written=True)
    # Trying again is an uploader's own job.
    custom = partial(_ThroughUploader, cls, retries)
    return Remote(url, 0, options=options, is_written=True, custom=custom)


class _ThroughUploader(Client):
    def __init__(self, cls: type[CloudUploader], retries: int, remote: Remote) -> None:
        self._reader = None
        with suppress(ValueError):
            self._reader = remote_for_reading(remote.url, 0, DEFAULT_TIMEOUT, remote.options)
        with ExitStack() as stack:
            self._folder, self._url = stack.enter_context(scratch_folder()), remote.url
            out = (self._folder, remote.url)
            self._uploader = cls(out, True, False, retries, True, **remote.options or {})
            self._clean_up = stack.pop_all()

    def get(self, name: str, local: str) -> None:
        raise TypeError("an uploader can't read")

    def revision(self, name: str) -> Revision:
        """Asks the scheme's downloader, so that a writer can see a data set that is there."""
        if self._reader is None:
            return Revision()
        return Revision(len(_native.Store(self._reader).read(name)))

    def put(self, name: str, local: str) -> None:
        staged = os.path.join(self._folder, name)
        os.makedirs(os.path.dirname(staged), exist_ok=True)
        try:
            os.link(local, staged)
        except OSError:
            shutil.copyfile(local, staged)
        self._uploader.upload_file(name)
        if os.path.exists(staged):
            os.remove(staged)

    def delete(self, name: str) -> None:
        raise PermissionError("an uploader can't delete")

    def names(self) -> Iterable[str]:
        root = posixpath.join(urlsplit(self._url).path.strip("/"), "")
        paths = (path.lstrip("/") for path in self._uploader.list_objects() or [])
        return (path.removeprefix(root) for path in paths if path.startswith(root))

    def close(self) -> None:
        self._clean_up.close()

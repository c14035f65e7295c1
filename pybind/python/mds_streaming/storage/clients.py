"""Stores that are reached through a Python library, each of which is an extra."""

import os
import posixpath
import re
import shutil
import stat
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from mds_streaming import _native
from mds_streaming.storage.hook import Client

if TYPE_CHECKING:
    from mds_streaming.storage.remote import Remote


def _library(name: str, extra: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise ImportError(f"{name} is needed: pip install 'mds-streaming[{extra}]'") from error


def _by_status(status: int | None, error: Exception) -> Exception:
    kind = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}.get(status or 0)
    return kind(str(error)) if kind else error


class Sftp(Client):
    """Options go to paramiko's `connect`, apart from `known_hosts`."""

    def __init__(self, remote: "Remote") -> None:
        url, options = urlsplit(remote.url), dict(remote.options or {})
        # A slash in a password would put part of it where the port is, and so into an error.
        has_address = re.fullmatch(r"(.*@)?(\[.+\]|[^:@]+)(:\d+)?", url.netloc)
        if not has_address or url.query or url.fragment:
            raise ValueError("write it like sftp://[USER[:PASSWORD]@]HOST[:PORT]/PATH, URL-encoded")
        known_hosts = options.pop("known_hosts", os.environ.get("COMPOSER_SFTP_KNOWN_HOSTS_FILE"))
        defaults = {
            "port": url.port or 22,
            "username": url.username and unquote(url.username),
            "password": url.password and unquote(url.password),
            "key_filename": os.environ.get("COMPOSER_SFTP_KEY_FILE"),
            **dict.fromkeys(["timeout", "banner_timeout", "auth_timeout"], remote.timeout),
        }
        self._ssh, self._root = _library("paramiko", "sftp").SSHClient(), url.path or "/"
        self._ssh.load_system_host_keys(known_hosts)
        try:
            self._ssh.connect(url.hostname, **defaults | options)
            self._sftp = self._ssh.open_sftp()
        except Exception:
            self.close()
            raise
        self._sftp.get_channel().settimeout(remote.timeout)

    def get(self, name: str, local: str) -> None:
        self._sftp.get(posixpath.join(self._root, name), local)

    def put(self, name: str, local: str) -> None:
        path = posixpath.join(self._root, name)
        self._make_folder(posixpath.dirname(path))
        partial = posixpath.join(posixpath.dirname(path), f".mds-partial-{uuid.uuid4().hex}")
        try:
            self._sftp.put(local, partial)
            try:
                self._sftp.posix_rename(partial, path)
            except OSError:
                # Without that extension, a rename can't replace a file.
                with suppress(FileNotFoundError):
                    self._sftp.remove(path)
                self._sftp.rename(partial, path)
        except OSError:
            with suppress(OSError):
                self._sftp.remove(partial)
            raise

    def _make_folder(self, path: str) -> None:
        try:
            self._sftp.stat(path)
        except FileNotFoundError:
            if path != posixpath.dirname(path):
                self._make_folder(posixpath.dirname(path))
            # Another connection may have made it meanwhile. If not, the upload will say so.
            with suppress(OSError):
                self._sftp.mkdir(path)

    def delete(self, name: str) -> None:
        self._sftp.remove(posixpath.join(self._root, name))

    def names(self, below: str = "") -> Iterator[str]:
        for entry in self._sftp.listdir_attr(posixpath.join(self._root, below)):
            name = posixpath.join(below, entry.filename)
            yield from self.names(name) if stat.S_ISDIR(entry.st_mode) else [name]

    def close(self) -> None:
        self._ssh.close()


class Oci(Client):
    """Options are `config_file`, `profile` and `endpoint_url`."""

    def __init__(self, remote: "Remote") -> None:
        self._oci = oci = _library("oci", "oci")

        def connect(
            config_file: str = oci.config.DEFAULT_LOCATION,
            profile: str = oci.config.DEFAULT_PROFILE,
            endpoint_url: str | None = None,
        ) -> Any:
            return oci.object_storage.ObjectStorageClient(
                oci.config.from_file(config_file, profile),
                timeout=remote.timeout,
                retry_strategy=oci.retry.NoneRetryStrategy(),
                **({"service_endpoint": endpoint_url} if endpoint_url else {}),
            )

        self._client = connect(**remote.options or {})
        host, _, path = remote.url.removeprefix("oci://").partition("/")
        bucket, _, namespace = host.partition("@")
        self._bucket = (namespace or self._client.get_namespace().data, bucket)
        self._prefix = posixpath.join(path.strip("/"), "")

    def get(self, name: str, local: str) -> None:
        body = self._client.get_object(*self._bucket, self._prefix + name).data.raw
        with open(local, "wb") as file:
            file.writelines(body.stream(1 << 20, decode_content=False))

    def put(self, name: str, local: str) -> None:
        manager = self._oci.object_storage.UploadManager(self._client)
        manager.upload_file(*self._bucket, self._prefix + name, local)

    def delete(self, name: str) -> None:
        self._client.delete_object(*self._bucket, self._prefix + name)

    def names(self) -> Iterable[str]:
        every = self._oci.pagination.list_call_get_all_results
        found = every(self._client.list_objects, *self._bucket, prefix=self._prefix).data.objects
        return (entry.name.removeprefix(self._prefix) for entry in found)

    def translate(self, error: Exception) -> Exception:
        return _by_status(getattr(error, "status", None), error)


class _Databricks(Client):
    """Options go to the SDK's `Config`."""

    def __init__(self, remote: "Remote") -> None:
        self._sdk = _library("databricks.sdk", "databricks")
        seconds = max(1, round(remote.timeout))
        limits = {"http_timeout_seconds": seconds, "retry_timeout_seconds": seconds}
        config = self._sdk.core.Config(**limits | dict(remote.options or {}))
        self._workspace = self._sdk.WorkspaceClient(config=config)
        self._root = posixpath.join("/", remote.url.removeprefix("dbfs:").strip("/"), "")

    @property
    def _api(self) -> Any:
        raise NotImplementedError

    def put(self, name: str, local: str) -> None:
        with open(local, "rb") as file:
            self._api.upload(self._root + name, file, overwrite=True)

    def delete(self, name: str) -> None:
        self._api.delete(self._root + name)

    def translate(self, error: Exception) -> Exception:
        errors = self._sdk.errors
        kinds = {errors.NotFound: 404, errors.PermissionDenied: 403, errors.Unauthenticated: 401}
        return _by_status(next((kinds[it] for it in kinds if isinstance(error, it)), None), error)


class Dbfs(_Databricks):
    @property
    def _api(self) -> Any:
        return self._workspace.dbfs

    def get(self, name: str, local: str) -> None:
        with self._api.download(self._root + name) as body, open(local, "wb") as file:
            shutil.copyfileobj(body, file, 1 << 20)

    def names(self) -> Iterable[str]:
        found = self._api.list(self._root, recursive=True)
        return (entry.path.removeprefix(self._root) for entry in found if not entry.is_dir)


class Volume(_Databricks):
    @property
    def _api(self) -> Any:
        return self._workspace.files

    def get(self, name: str, local: str) -> None:
        with self._api.download(self._root + name).contents as body, open(local, "wb") as file:
            shutil.copyfileobj(body, file, 1 << 20)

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


class Hub(Client):
    """Writing to the Hugging Face Hub, one commit for each file."""

    # Commits to one branch can't overlap.
    _committing = threading.Lock()

    def __init__(self, remote: "Remote") -> None:
        def connect(endpoint_url: str | None = None, token: str | None = None) -> Any:
            endpoint = endpoint_url or os.environ.get("HF_ENDPOINT")
            return _library("huggingface_hub", "hf").HfApi(endpoint=endpoint, token=token)

        repository, revision, path = _native.split_hub_url(remote.url)
        self._api, self._prefix = connect(**remote.options or {}), posixpath.join(path, "")
        self._at = {"repo_id": repository, "repo_type": "dataset", "revision": unquote(revision)}
        try:
            self._api.repo_info(**self._at, timeout=remote.timeout)
        except Exception as error:
            raise self.translate(error) from None

    def get(self, name: str, local: str) -> None:
        folder = os.path.dirname(local)
        os.rename(
            self._api.hf_hub_download(filename=self._prefix + name, local_dir=folder, **self._at),
            local,
        )

    def put(self, name: str, local: str) -> None:
        with self._committing:
            self._api.upload_file(
                path_or_fileobj=local, path_in_repo=self._prefix + name, **self._at
            )

    def delete(self, name: str) -> None:
        if self._api.file_exists(filename=self._prefix + name, **self._at):
            with self._committing:
                self._api.delete_file(self._prefix + name, **self._at)

    def names(self) -> Iterable[str]:
        found = self._api.list_repo_files(**self._at)
        return (path.removeprefix(self._prefix) for path in found if path.startswith(self._prefix))

    def translate(self, error: Exception) -> Exception:
        return _by_status(getattr(getattr(error, "response", None), "status_code", None), error)


class Fsspec(Client):
    """Options go to the file system's constructor."""

    def __init__(self, remote: "Remote") -> None:
        # fsspec's shared instances would be used by several threads at once.
        options = {"skip_instance_cache": True, **(remote.options or {})}
        self._system, root = _library("fsspec", "fsspec").url_to_fs(remote.url, **options)
        self._root = posixpath.join(root, "")

    def get(self, name: str, local: str) -> None:
        self._system.get_file(self._root + name, local)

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
            f"Unsupported remote path: {_native.without_secrets(url)} (Invalid Cloud provider "
            "prefix). Add a `CloudDownloader` or `CloudUploader` subclass for it, or install "
            "fsspec and a file system for it"
        )
    return Fsspec


BY_SCHEME: dict[str, Callable[["Remote"], Client]] = {
    "dbfs": Dbfs,
    "dbfs-uc": Volume,
    "oci": Oci,
    "sftp": Sftp,
}

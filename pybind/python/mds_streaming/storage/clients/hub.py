"""Writing to `hf://`. Rust does the reading."""

import os
import posixpath
import threading
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from mds_streaming import _native
from mds_streaming.storage.address import Address
from mds_streaming.storage.clients._library import by_status, library
from mds_streaming.storage.hook import Client


class Hub(Client):
    """Writing to the Hugging Face Hub, one commit for each file."""

    # Commits to one branch can't overlap.
    _committing = threading.Lock()

    def __init__(self, remote: Address) -> None:
        def connect(endpoint_url: str | None = None, token: str | None = None) -> Any:
            endpoint = endpoint_url or os.environ.get("HF_ENDPOINT")
            return library("huggingface_hub", "hf").HfApi(endpoint=endpoint, token=token)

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
        return by_status(getattr(getattr(error, "response", None), "status_code", None), error)

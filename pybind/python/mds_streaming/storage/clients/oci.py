"""`oci://`, through Oracle's SDK."""

import posixpath
from collections.abc import Iterable
from typing import Any

from mds_streaming.storage.address import Address
from mds_streaming.storage.clients._library import by_status, library, seconds_of
from mds_streaming.storage.hook import Client, Revision


class Oci(Client):
    """Options are `config_file`, `profile` and `endpoint_url`."""

    def __init__(self, remote: Address) -> None:
        self._oci = oci = library("oci", "oci")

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
        self._download(name, local)

    def get_start(self, name: str, local: str, size: int) -> None:
        self._download(name, local, range=f"bytes=0-{size - 1}")

    def _download(self, name: str, local: str, **options: str) -> None:
        body = self._client.get_object(*self._bucket, self._prefix + name, **options).data.raw
        with open(local, "wb") as file:
            file.writelines(body.stream(1 << 20, decode_content=False))

    def revision(self, name: str) -> Revision:
        headers = self._client.head_object(*self._bucket, self._prefix + name).headers
        return Revision(None, headers.get("etag"), seconds_of(headers.get("last-modified")))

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
        return by_status(getattr(error, "status", None), error)

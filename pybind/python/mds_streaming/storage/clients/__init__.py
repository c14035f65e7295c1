"""Stores that are reached through a Python library, each of which is an extra."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from mds_streaming.storage.clients.databricks import Dbfs, Volume
from mds_streaming.storage.clients.fsspec import for_fsspec, fsspec_knows
from mds_streaming.storage.clients.hub import Hub
from mds_streaming.storage.clients.oci import Oci
from mds_streaming.storage.clients.sftp import Sftp
from mds_streaming.storage.hook import Client

if TYPE_CHECKING:
    from mds_streaming.storage.remote import Remote

__all__ = ["BY_SCHEME", "Hub", "for_fsspec", "fsspec_knows"]

BY_SCHEME: dict[str, Callable[["Remote"], Client]] = {
    "dbfs": Dbfs,
    "dbfs-uc": Volume,
    "oci": Oci,
    "sftp": Sftp,
}

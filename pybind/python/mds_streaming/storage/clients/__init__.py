"""Stores that are reached through a Python library, each of which is an extra."""

from collections.abc import Callable

from mds_streaming.storage.address import Address
from mds_streaming.storage.clients.databricks import Dbfs, Volume
from mds_streaming.storage.clients.fsspec import for_fsspec, fsspec_knows
from mds_streaming.storage.clients.hub import Hub
from mds_streaming.storage.clients.oci import Oci
from mds_streaming.storage.clients.sftp import Sftp
from mds_streaming.storage.hook import Client

__all__ = ["BY_SCHEME", "Hub", "for_fsspec", "fsspec_knows"]

BY_SCHEME: dict[str, Callable[[Address], Client]] = {
    "dbfs": Dbfs,
    "dbfs-uc": Volume,
    "oci": Oci,
    "sftp": Sftp,
}

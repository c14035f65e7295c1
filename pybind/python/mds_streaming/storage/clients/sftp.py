"""`sftp://`, through paramiko."""

import os
import posixpath
import re
import stat
import uuid
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from mds_streaming.storage.address import Address
from mds_streaming.storage.clients._library import library
from mds_streaming.storage.hook import Client, Revision


class Sftp(Client):
    """Options go to paramiko's `connect`, apart from `known_hosts`."""

    def __init__(self, remote: Address) -> None:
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
        self._ssh, self._root = library("paramiko", "sftp").SSHClient(), url.path or "/"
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

    def get_start(self, name: str, local: str, size: int) -> None:
        with self._sftp.open(posixpath.join(self._root, name)) as body, open(local, "wb") as file:
            file.write(body.read(size))

    def revision(self, name: str) -> Revision:
        found = self._sftp.stat(posixpath.join(self._root, name))
        return Revision(size=found.st_size, modified=found.st_mtime)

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

"""One source of samples."""

import hashlib
import os
import tempfile
from collections.abc import Mapping
from typing import Any

from mds_streaming import _native
from mds_streaming.storage.download import remote_for_reading

Path = str | os.PathLike[str]


class Stream:
    """An index and its shards, with a weight among a data set's other streams.

    At most one of `proportion`, `repeat` and `choose` may be given. Opening a data set fills in
    all three. Options that are left as `None` come from the data set.

    Args:
        remote: Where the data is. Without it, `local` holds the data itself.
        local: The folder that caches it. Without it, a temporary one named after `remote`.
        split: A subfolder of both.
        proportion: Its share of an epoch, relative to the other streams' proportions.
        repeat: How often each of its samples comes in an epoch.
        choose: How many samples it gives to an epoch.
        download_retry: How often a failed or damaged download is tried again.
        download_timeout: Seconds without progress after which a download has failed.
        validate_hash: A hash from the index that each shard must match.
        keep_zip: Whether compressed shards stay in the cache once decompressed.
        storage_options: Settings for the remote's store, such as `endpoint_url` or `profile`.
    """

    proportion: float
    repeat: float
    choose: int

    def __init__(
        self,
        *,
        remote: Path | None = None,
        local: Path | None = None,
        split: str | None = None,
        proportion: float | None = None,
        repeat: float | None = None,
        choose: int | None = None,
        download_retry: int | None = None,
        download_timeout: float | None = None,
        validate_hash: str | None = None,
        keep_zip: bool | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        weights = {"proportion": proportion, "repeat": repeat, "choose": choose}
        self._weight = {name: weight for name, weight in weights.items() if weight is not None}
        if len(self._weight) > 1:
            raise ValueError("At most one of `proportion`, `repeat`, and `choose` may be given")
        for name, number in {**self._weight, "download_retry": download_retry or 0}.items():
            if number < 0:
                raise ValueError(f"`{name}` must be non-negative, but is {number}")
        if download_timeout is not None and download_timeout <= 0:
            raise ValueError(f"`download_timeout` must be positive, but is {download_timeout}")
        vars(self).update(self._weight)
        self._derived: dict[str, float] = {}

        self.remote = os.fspath(remote) if remote else None
        self.split = split or ""
        self._has_local = bool(local)
        self.local = os.fspath(local) if local else self._get_temporary_directory()
        self.download_retry = download_retry
        self.download_timeout = download_timeout
        self.validate_hash = validate_hash
        self.keep_zip = keep_zip
        self.storage_options = storage_options

    def _get_temporary_directory(self) -> str:
        """Upstream's choice of folder, so that either library finds the other's cache."""
        name = self.remote and hashlib.blake2s(self.remote.encode(), digest_size=16).hexdigest()
        return os.path.join(tempfile.gettempdir(), name or "", self.split)

    def apply_default(self, default: dict[str, Any]) -> None:
        """Takes the data set's value for each option that this stream leaves open."""
        if not (self.remote or self._has_local):
            raise ValueError("`remote` and/or `local` path must be provided")
        self.split = self.split or default["split"] or ""
        for name in ["download_retry", "download_timeout", "validate_hash", "keep_zip"]:
            if getattr(self, name) is None:
                setattr(self, name, default[name])
        if self.storage_options is None and _native.scheme_of(self.remote or ""):
            self.storage_options = default.get("storage_options")

    def _describe(self) -> dict[str, Any]:
        """The stream, as Rust takes it."""
        # A stream may serve a second data set, and what the first one derived is not its weight.
        weights: dict[str, Any] = {
            name: getattr(self, name, None) for name in ["proportion", "repeat", "choose"]
        }
        changed = {name: w for name, w in weights.items() if w != self._derived.get(name)}
        self._weight = changed or self._weight
        if len(self._weight) > 1:
            raise ValueError("At most one of `proportion`, `repeat`, and `choose` may be given")
        choose = self._weight.get("choose")
        url = self.remote and _native.join_location(self.remote, self.split)
        reach: tuple[Any, ...] = (self.download_retry, self.download_timeout, self.storage_options)
        return {
            "local": os.path.abspath(os.path.join(self.local, self.split)),
            "remote": url and remote_for_reading(url, *reach),
            "proportion": self._weight.get("proportion"),
            "repeat": self._weight.get("repeat"),
            "choose": None if choose is None else int(choose),
            "download_retry": self.download_retry,
            "download_timeout": self.download_timeout,
            "validate_hash": self.validate_hash,
            "keep_zip": self.keep_zip,
        }

    def _take_share(self, samples: int, choose: int, proportion: float) -> None:
        self._derived = {"proportion": proportion, "repeat": choose / samples, "choose": choose}
        vars(self).update(self._derived)

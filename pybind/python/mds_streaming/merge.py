"""Joining data sets that lie below one folder, by writing an index of all their shards."""

import logging
import os
import posixpath
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path as FilePath
from typing import Any
from urllib.parse import urlsplit

from mds_streaming import _native
from mds_streaming.shards import get_index_basename
from mds_streaming.storage.download import remote_for_reading
from mds_streaming.storage.remote import Remote
from mds_streaming.storage.upload import Out, remote_for_writing, split_out

logger = logging.getLogger("streaming.mds")

_RETRIES = 2
_Part = tuple[Remote, str, str]


def merge_index(*args: Any, **kwargs: Any) -> None:
    """Writes `index.json` into `out`, listing the shards of several data sets.

    `merge_index(out)` takes all data sets at any depth below `out`, in the order of their paths,
    and keeps the shards in `out` itself that its index lists.
    `merge_index(index_file_urls, out)` takes those in a list, each a path, a URL, or a pair of a
    path and the URL to use if that is missing.

    Args:
        out: A folder, a URL, or a pair of both.
        keep_local: If false, local files that are also at the remote are deleted afterwards.
        download_timeout: Seconds without progress after which a download has failed.
        storage_options: Settings for the URLs' store.
    """
    is_list = "index_file_urls" in kwargs or (args and isinstance(args[0], list))
    (_merge_index_from_list if is_list else _merge_index_from_root)(*args, **kwargs)


def _merge_index_from_root(
    out: Out,
    keep_local: bool = True,
    download_timeout: float = 60,
    storage_options: dict[str, Any] | None = None,
) -> None:
    local, remote = split_out(out) if out else (None, None)
    root, parts = remote or local, []
    if root:
        names = _native.Store(remote_for_writing(root, _RETRIES, storage_options)).names()
        source = remote_for_reading(root, _RETRIES, download_timeout, storage_options)
        parts = [(source, *found) for found in _native.find_parts(source, names)]
    if index := _join(parts):
        _publish(index.keeping_own_shards(source, names), parts, out, keep_local, storage_options)


def _merge_index_from_list(
    index_file_urls: Sequence[str | Sequence[str]],
    out: Out,
    keep_local: bool = True,
    download_timeout: float = 60,
    storage_options: dict[str, Any] | None = None,
) -> None:
    roots = [_native.join_location(place, "") for place in split_out(out) if place] if out else []
    parts, sources = [], dict[str, Remote]()
    for url in dict.fromkeys(map(_choose, index_file_urls if out else [])):
        root = next(
            (folder for folder in roots if url.startswith(posixpath.join(folder, ""))), None
        )
        if root:
            name = url.removeprefix(root).lstrip("/")
            folder = posixpath.dirname(name)
        else:
            # Its folder will have to be put below `out`.
            root, name = _native.split_location(url)
            folder = _native.split_location(root.rstrip("/"))[1]
        options = storage_options if _native.scheme_of(root) else None
        source = remote_for_reading(root, _RETRIES, download_timeout, options)
        parts.append((sources.setdefault(root, source), name, folder))
    if index := _join(parts):
        options = storage_options if _native.scheme_of(roots[-1]) else None
        # A scheme of the user's own may have an uploader alone.
        with suppress(ValueError):
            index.warn_of_dropped_shards(
                remote_for_reading(roots[-1], 0, download_timeout, options)
            )
        _publish(index, parts, out, keep_local, storage_options)


def _format_remote_index_files(remote: str, files: Iterable[str]) -> list[str]:
    """The URLs of the parts' indexes, among the files that a `CloudUploader` lists."""
    url, index = urlsplit(remote), get_index_basename()
    own = posixpath.join(url.path.strip("/"), index)
    paths = (path.lstrip("/") for path in files if posixpath.basename(path) == index)
    return [f"{remote.removesuffix(url.path)}/{path}" for path in paths if path != own]


def _choose(url: str | Sequence[str]) -> str:
    if not isinstance(url, (str, os.PathLike)):
        local, remote = (os.fspath(place or "").strip() for place in url)
        if not (remote or os.path.exists(local)):
            raise FileNotFoundError(f"Check data availability! {local} is missing, with no remote")
        url = local if os.path.exists(local) else remote
    text = os.fspath(url).strip().rstrip("/")
    return text if _native.scheme_of(text) else os.path.abspath(text)


def _join(parts: list[_Part]) -> _native.MergedIndex | None:
    if not parts:
        logger.warning("No index merged: no data sets were given, or found")
        return None
    try:
        return _native.MergedIndex(parts)
    except OSError as error:
        raise RuntimeError(f"Failed to download index.json: {error}") from error


def _publish(
    index: _native.MergedIndex,
    parts: list[_Part],
    out: Out,
    keep_local: bool,
    options: dict[str, Any] | None,
) -> None:
    local, url = split_out(out)
    if local and url and _native.is_same_folder(url, local):
        url = None
    remote = url and remote_for_writing(url, _RETRIES, options)
    if remote:
        index.publish(remote)
    if local and (keep_local or not remote):
        index.publish(Remote(local))
    elif local and remote:
        indexes = (posixpath.join(folder, get_index_basename()) for *_, folder in parts)
        _remove_copies(local, remote, [*index.stored_names(), *indexes, get_index_basename()])


def _remove_copies(local: str, remote: Remote, names: Iterable[str]) -> None:
    """Deletes those of the files that the remote has too, and the folders that this empties."""
    try:
        uploaded = set(_native.Store(remote).names())
    except (NotImplementedError, PermissionError) as error:
        logger.warning("%s is kept, since the remote can't be listed: %s", local, error)
        return
    for name in uploaded.intersection(names):
        FilePath(local, name).unlink(missing_ok=True)
    for folder, _, _ in os.walk(local, topdown=False):
        with suppress(OSError):
            os.rmdir(folder)

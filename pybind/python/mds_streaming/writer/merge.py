"""Joining data sets that lie below one folder, by writing an index of all their shards."""

import logging
import os
import posixpath
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from mds_streaming import _native
from mds_streaming.formats.shards import get_index_basename
from mds_streaming.storage.download import remote_for_reading
from mds_streaming.storage.remote import Remote
from mds_streaming.storage.upload import Out, remote_for_writing, split_out

logger = logging.getLogger("streaming.mds")

_RETRIES = 2
_Part = tuple[Remote, str, str]


def merge_index(*args: Any, **kwargs: Any) -> None:
    """Writes `index.json` into `out`, listing the shards of several data sets.

    `merge_index(out)` takes all data sets at any depth below `out`, in the order of their paths,
    and keeps the shards in `out` itself that its index lists. It leaves out hidden folders and
    derived columns, and refuses held-out samples beside others.
    `merge_index(index_file_urls, out)` takes those in a list, each a path, a URL, or a pair of a
    path and the URL to use if that is missing.

    Args:
        out: A folder, a URL, or a pair of both.
        keep_local: If false, local files are deleted afterwards if the remote has the same bytes.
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
        index = index.keeping_own_shards(source, names)
        _publish(index, out, keep_local, download_timeout, storage_options)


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
        _publish(index, out, keep_local, download_timeout, storage_options)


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
            place = _native.printable(local)
            raise FileNotFoundError(f"Check data availability! {place} is missing, with no remote")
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
    out: Out,
    keep_local: bool,
    timeout: float,
    options: dict[str, Any] | None,
) -> None:
    local, url = split_out(out)
    if local and url and _native.is_same_folder(url, local):
        url = None
    readable = None
    # A scheme of the user's own may have an uploader alone.
    with suppress(ValueError):
        readable = remote_for_reading(url, _RETRIES, timeout, options) if url else None
    folder = Remote(local) if local and (keep_local or not url) else None
    for place in filter(None, [readable, folder]):
        index.check_may_replace(place)
    if url:
        index.publish(remote_for_writing(url, _RETRIES, options))
    if folder:
        index.publish(folder)
    elif local and readable:
        index.remove_copies(local, readable)

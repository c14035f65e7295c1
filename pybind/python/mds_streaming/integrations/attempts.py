"""One data set from a cluster's tasks, each of which may run more than once.

Every attempt writes a folder of its own. The engine takes one attempt's result for each task, and
only those folders are merged.
"""

import logging
import os
import posixpath
import re
import shutil
from collections.abc import Mapping, Sequence
from typing import Any

from mds_streaming import _native
from mds_streaming.formats.shards import get_index_basename
from mds_streaming.storage.upload import remote_for_writing
from mds_streaming.writer.merge import merge_index


class Attempts:
    """Made before the tasks start. `pattern` matches the names of their folders.

    An output that has a data set is refused, unless the writers' `options` have `exist_ok`.
    """

    def __init__(
        self, local: str | None, url: str | None, options: Mapping[str, Any], pattern: str
    ) -> None:
        self._local, self._remote, self._pattern = local, url, pattern
        self._options, exist_ok = options.get("storage_options"), options.get("exist_ok")
        remote = url and remote_for_writing(url, 2, self._options)
        _native.clear_output({"local": local, "remote": remote, "exist_ok": exist_ok})
        # A task's folder may get an earlier job's name, and a later merge would take in both jobs.
        earlier = next((name for name in self._remote_names() if "/shard." in name), None)
        if earlier and not exist_ok:
            raise FileExistsError(
                f"Directory is not empty: {_native.printable(url or '')} has {earlier!r}. "
                "Write elsewhere, or replace an earlier job's parts with `exist_ok`"
            )

    def keep_only(self, folders: Sequence[str]) -> None:
        """Deletes the other attempts' files, which a later merge of all folders would take in."""
        kept = set(folders)

        def is_spare(name: str) -> bool:
            folder = name.partition("/")[0]
            return folder not in kept and bool(re.fullmatch(self._pattern, folder))

        for name in filter(is_spare, self._remote_names()):
            if re.fullmatch(r"[^/]+/(shard\.[^/]+|index\.json)", name):
                self._store().delete(name)
        if self._local and os.path.isdir(self._local):
            for folder in filter(is_spare, os.listdir(self._local)):
                shutil.rmtree(os.path.join(self._local, folder), ignore_errors=True)

    def merge(self, folders: Sequence[str], keep_local: bool) -> None:
        root = self._remote or self._local or ""
        indexes = [posixpath.join(root, folder, get_index_basename()) for folder in folders]
        out = (self._local, self._remote or "") if self._local else root
        merge_index(indexes, out, keep_local, storage_options=self._options)

    def _store(self) -> _native.Store:
        return _native.Store(remote_for_writing(self._remote or "", 2, self._options))

    def _remote_names(self) -> list[str]:
        try:
            return self._store().names() if self._remote else []
        except (NotImplementedError, PermissionError) as error:
            logger = logging.getLogger("streaming.mds")
            logger.warning("Files of failed tasks may stay, as listing is refused: %s", error)
            return []

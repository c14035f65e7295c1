"""One data set from a cluster's tasks, each of which may run more than once.

Every attempt writes a folder of its own. The engine takes one attempt's result for each task, and
only those folders are merged.
"""

import logging
import os
import posixpath
import re
import shutil
from collections.abc import Sequence
from typing import Any

from mds_streaming import _native
from mds_streaming.merge import merge_index
from mds_streaming.shards import get_index_basename
from mds_streaming.storage.upload import remote_for_writing


class Attempts:
    """Made before the tasks start. `pattern` matches the names of their folders."""

    def __init__(
        self, local: str | None, remote: str | None, options: dict[str, Any] | None, pattern: str
    ) -> None:
        self._local, self._remote, self._options, self._pattern = local, remote, options, pattern
        self.earlier = {name.partition("/")[0] for name in self._remote_names()}

    def keep_only(self, folders: Sequence[str]) -> None:
        """Deletes the other attempts' files, which a later merge of all folders would take in."""
        kept = {*folders, *self.earlier}

        def is_spare(name: str) -> bool:
            folder = name.partition("/")[0]
            return folder not in kept and bool(re.fullmatch(self._pattern, folder))

        for name in filter(is_spare, self._remote_names()):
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

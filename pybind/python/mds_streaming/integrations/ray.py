"""A sink and a source for Ray Data."""

import json
import os
import posixpath
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from mds_streaming import _native
from mds_streaming.base.util import get_import_exception_message
from mds_streaming.dataset.stream import Path
from mds_streaming.formats.shards import get_index_basename, readers_of
from mds_streaming.integrations.attempts import Attempts
from mds_streaming.storage.download import remote_for_reading
from mds_streaming.storage.remote import DEFAULT_TIMEOUT, Remote
from mds_streaming.writer.writer import MDSWriter

try:
    import pandas
    import pyarrow
    from ray.data import Datasink, Datasource, ReadTask
    from ray.data.block import BlockAccessor, BlockMetadata
except ImportError as error:
    raise ImportError(get_import_exception_message(str(error.name), "ray")) from error


class MDSDatasink(Datasink[str | None]):  # type: ignore[misc]
    """Writes a folder for each task, and then one index of them all.

    Args:
        out: A URL, or a folder that all nodes share. It must be empty or absent.
        columns: Each column's encoding. Without them, each task infers its own from its rows.
        **options: More of `MDSWriter`'s arguments.
    """

    def __init__(self, out: Path, columns: Mapping[str, str] | None = None, **options: Any) -> None:
        self._out, self._columns, self._options = _absolute(out), columns, options

    def on_write_start(self, schema: Any = None) -> None:
        local, url = (None, self._out) if _native.scheme_of(self._out) else (self._out, None)
        self._attempts = Attempts(local, url, self._options, r"\d+-[0-9a-f]{12}")

    def write(self, blocks: Iterable[Any], ctx: Any) -> str | None:
        tables = [_plain(BlockAccessor.for_block(block).to_arrow()) for block in blocks]
        if not (tables := [table for table in tables if table.num_rows]):
            return None
        joined = partial(pyarrow.concat_tables, tables, promote_options="permissive")
        columns = self._columns or MDSWriter.columns_for(table := joined())
        folder = f"{ctx.task_idx:06}-{uuid.uuid4().hex[:12]}"
        with MDSWriter(
            out=posixpath.join(self._out, folder), columns=columns, **self._options
        ) as writer:
            for piece in tables if self._columns else [table]:
                writer.write_arrow(piece)
        return folder

    def on_write_complete(self, write_result: Any) -> None:
        folders = sorted(filter(None, write_result.write_returns))
        self._attempts.keep_only(folders)
        self._attempts.merge(folders, keep_local=True)


class MDSDatasource(Datasource):  # type: ignore[misc]
    """Reads a data set, with a block for each shard. Nothing is cached.

    Args:
        url: A URL, or a folder that all nodes share.
        columns: The columns to read.
        storage_options: Settings for the URL's store.
        allow_unsafe_types: Whether to read `pkl` columns, which can run any code.
    """

    def __init__(
        self,
        url: Path,
        columns: Sequence[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        allow_unsafe_types: bool = False,
    ) -> None:
        super().__init__()
        self._remote = remote_for_reading(_absolute(url), 2, DEFAULT_TIMEOUT, storage_options)
        self._columns, index = columns, _native.Store(self._remote).read(get_index_basename())
        for shard in readers_of(index, "", None):
            shard.validate(allow_unsafe_types)
        self._entries: list[dict[str, Any]] = json.loads(index)["shards"]
        for entry in self._entries:
            names = entry.get("column_names") or list(entry["columns"])
            if missing := sorted(set(columns or []) - set(names)):
                raise ValueError(f"the data set has no columns {missing}, but {names}")

    def estimate_inmemory_data_size(self) -> int:
        return _size(self._entries)

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[ReadTask]:
        tasks, count = [], max(1, min(parallelism, len(self._entries)))
        for start, end in pairwise(len(self._entries) * at // count for at in range(count + 1)):
            entries = self._entries[start:end]
            rows = sum(entry["samples"] for entry in entries)
            metadata = BlockMetadata(num_rows=rows, size_bytes=_size(entries), exec_stats=None)
            read = partial(_read, self._remote, entries, self._columns)
            tasks.append(ReadTask(read, metadata, per_task_row_limit=per_task_row_limit))
        return tasks


def _absolute(place: Path) -> str:
    text = os.fspath(place)
    if _native.scheme_of(text):
        return text
    # This refuses a mistyped URL, which an absolute path would hide.
    _native.Store(Remote(text))
    return os.path.abspath(text)


def _size(entries: Iterable[Mapping[str, Any]]) -> int:
    return sum(entry["raw_data"]["bytes"] for entry in entries)


def _plain(table: pyarrow.Table) -> pyarrow.Table:
    """Ray's tensors are flat lists underneath, which would lose their shapes."""
    for at, column in enumerate(table.columns):
        if "Tensor" in type(column.type).__name__:
            arrays = [tensor for chunk in column.chunks for tensor in _tensors(chunk)]
            table = table.set_column(at, table.column_names[at], _lists(arrays))
    return table


def _tensors(chunk: Any) -> Any:
    return getattr(chunk, "to_numpy_ndarray", chunk.to_numpy)()


def _lists(arrays: Sequence[Any]) -> pyarrow.Array:
    """A list for each array, whose inner axes must be the same in all."""
    items = np.concatenate(arrays)
    values = pyarrow.array(items.ravel())
    for size in reversed(items.shape[1:]):
        values = pyarrow.FixedSizeListArray.from_arrays(values, size)
    return pyarrow.LargeListArray.from_arrays(np.cumsum([0, *map(len, arrays)]), values)


def _read(
    remote: Remote, entries: list[dict[str, Any]], columns: Sequence[str] | None
) -> Iterator[pandas.DataFrame]:
    for entry in entries:
        if samples := _native.read_shard(remote, json.dumps(entry), columns):
            yield pandas.DataFrame(
                {name: _series([row[name] for row in samples]) for name in samples[0]}
            )


def _series(values: list[Any]) -> pandas.Series:
    """Left to itself, pandas would make floats of integers that stand beside a null."""
    kinds = set(map(type, values))
    is_numbers = len(kinds) == 1 and issubclass(kinds.pop(), (int, float, np.number))
    return pandas.Series(values, dtype=None if is_numbers else object)

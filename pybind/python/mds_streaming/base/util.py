"""Upstream's `streaming.base.util`."""

from mds_streaming.merge import (
    _format_remote_index_files,
    _merge_index_from_list,
    _merge_index_from_root,
    merge_index,
)
from mds_streaming.sizes import bytes_to_int, number_abbrev_to_int
from mds_streaming.util import (
    clean_stale_shared_memory,
    get_import_exception_message,
    get_list_arg,
    retry,
    wait_for_file_to_exist,
)

__all__ = [
    "_format_remote_index_files",
    "_merge_index_from_list",
    "_merge_index_from_root",
    "bytes_to_int",
    "clean_stale_shared_memory",
    "get_import_exception_message",
    "get_list_arg",
    "merge_index",
    "number_abbrev_to_int",
    "retry",
    "wait_for_file_to_exist",
]

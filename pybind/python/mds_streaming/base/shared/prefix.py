"""Upstream's `streaming.base.shared.prefix`."""

from mds_streaming.shared.prefix import _check_and_find, _get_path, get_shm_prefix

__all__ = ["_check_and_find", "_get_path", "get_shm_prefix"]

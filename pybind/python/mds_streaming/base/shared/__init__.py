"""Upstream's `streaming.base.shared`."""

from mds_streaming import _lazy
from mds_streaming.shared.array import SharedArray, SharedScalar
from mds_streaming.shared.barrier import SharedBarrier
from mds_streaming.shared.memory import SharedMemory
from mds_streaming.shared.prefix import _get_path, get_shm_prefix

__all__ = [
    "SharedArray",
    "SharedBarrier",
    "SharedMemory",
    "SharedScalar",
    "_get_path",
    "get_shm_prefix",
]

__getattr__ = _lazy.loader(__name__)

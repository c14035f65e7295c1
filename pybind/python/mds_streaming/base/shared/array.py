"""Upstream's `streaming.base.shared.array`."""

from mds_streaming.shared.array import SharedArray
from mds_streaming.shared.memory import SharedMemory

__all__ = ["SharedArray", "SharedMemory"]

"""Upstream's `streaming.base.shared.memory`."""

from mds_streaming.shared.memory import SharedMemory

__all__ = ["SharedMemory"]

"""A worker's shared memory: slots in one file, each of which holds a batch and is then used again.

The file has no name and is not in /dev/shm, so it goes with its processes and that size doesn't
matter. It is sparse: only what has been written takes memory. A slot holds a parcel's buffers, its
pickle, and then a table of the buffers.
"""

import mmap
import os
import sys
import tempfile
import weakref
from array import array
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mds_streaming.concurrency.parcel import Parcel

_ALIGNMENT = 64
_LEAST_FILE_BYTES = 1 << 26

#: A smaller buffer is copied out, so that a batch's few labels don't keep its slot.
_LEAST_LENT_BYTES = 1 << 16

#: A program that keeps more of a worker's batches than this gets copies of the others.
_MOST_KEPT = 8

#: For each buffer, the table has its start in the slot, its length, and whether it is a tensor's.
_TABLE_COLUMNS = 3

Bytes = NDArray[np.uint8]


class Receipt(NamedTuple):
    """Where a parcel is. All but `slot` count from the slot's start."""

    slot: int
    pickle_start: int
    table_start: int
    end: int


def new_file() -> int:
    if sys.platform == "linux":
        return os.memfd_create("mds-batches")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


@dataclass
class _Slot:
    start: int
    memory: memoryview
    used: int = 0
    #: The arrays that `RingWriter.allocate` gave in it.
    allocated: list[weakref.ref[Bytes]] = field(default_factory=list)

    def take(self, size: int) -> int:
        start = _rounded_up(self.used, _ALIGNMENT)
        self.used = start + size
        return start

    def is_in_use(self) -> bool:
        return any(array() is not None for array in self.allocated)

    def place_of(self, buffer: memoryview) -> int | None:
        """Where a buffer is, if it was allocated here."""
        place = _address(buffer) - _address(self.memory) if self.allocated else -1
        return place if 0 <= place < self.used else None


class RingWriter:
    """The worker's end. It never waits: the loader asks for only so many batches ahead."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._mapping: mmap.mmap | None = None
        self._end = 0
        self._slot_bytes = 0
        self._current: _Slot | None = None
        self._sent: dict[int, _Slot] = {}
        self._free: list[_Slot] = []
        self._may_allocate = True

    def release(self, starts: list[int]) -> None:
        for slot in map(self._sent.pop, starts):
            if slot.is_in_use():
                # The collator has kept a tensor, which mustn't change under it.
                self._may_allocate = False
            else:
                self._free.append(slot)

    def allocate(self, size: int) -> Bytes | None:
        """Memory in the next batch's slot, if it has room. What is made there needs no copy."""
        if not (self._may_allocate and 0 < size <= self._slot_bytes):
            return None
        slot = self._current = self._current or self._take_slot()
        if slot.used + _ALIGNMENT + size > len(slot.memory):
            return None
        memory = np.frombuffer(slot.memory, np.uint8, size, slot.take(size))
        slot.allocated.append(weakref.ref(memory))
        return memory

    def write(self, parcel: Parcel) -> Receipt:
        slot = self._current or self._take_slot()
        self._current = None
        places = [slot.place_of(buffer) for buffer in parcel.buffers]
        to_copy = [
            buffer for buffer, place in zip(parcel.buffers, places, strict=True) if place is None
        ]
        if slot.used + _room_for(parcel, to_copy) > len(slot.memory):
            self._slot_bytes = _rounded_up(
                2 * (slot.used + _room_for(parcel, parcel.buffers)), mmap.PAGESIZE
            )
            outgrown, slot = slot, self._take_slot()
            # Its tensors are still to be copied, so its memory is given back later.
            self._free.append(outgrown)
            places = [None] * len(places)

        table = array("q")
        for buffer, place, is_tensor in zip(parcel.buffers, places, parcel.is_tensor, strict=True):
            if place is None:
                place = slot.take(len(buffer))
                slot.memory[place : slot.used] = buffer
            table.extend((place, len(buffer), is_tensor))
        pickle_start = end = slot.take(0)
        for piece in [*parcel.pieces, table.tobytes()]:
            table_start, end = end, end + len(piece)
            slot.memory[table_start:end] = piece
        self._sent[slot.start] = slot
        return Receipt(slot.start, pickle_start, table_start, end)

    def _take_slot(self) -> _Slot:
        # The latest is the likeliest to be in the processor's cache.
        while self._free:
            slot = self._free.pop()
            if slot.is_in_use():
                continue
            if len(slot.memory) >= self._slot_bytes:
                return _Slot(slot.start, slot.memory)
            if sys.platform == "linux" and self._mapping and slot.memory:
                self._mapping.madvise(mmap.MADV_REMOVE, slot.start, len(slot.memory))
        start, self._end = self._end, self._end + self._slot_bytes
        if self._mapping is None or self._end > len(self._mapping):
            os.ftruncate(self._descriptor, max(_LEAST_FILE_BYTES, 4 * self._end))
            self._mapping = mmap.mmap(self._descriptor, 0)
        return _Slot(start, memoryview(self._mapping)[start : self._end])


class RingReader:
    """The loader's end."""

    def __init__(self, descriptor: int) -> None:
        self._file = os.fdopen(descriptor, "r+b", buffering=0)
        self._mapping: Any = b""
        #: Each slot that has been read, and what lives for as long as anything points into it.
        self._leases: dict[int, weakref.ref[Bytes]] = {}

    def read(self, receipt: Receipt) -> Parcel:
        if receipt.slot + receipt.end > len(self._mapping):
            self._mapping = mmap.mmap(self._file.fileno(), 0)
        lease = np.frombuffer(self._mapping, np.uint8, receipt.end, receipt.slot)
        may_lend = len(self._leases) < _MOST_KEPT
        self._leases[receipt.slot] = weakref.ref(lease)
        memory = lease.data
        table = array("q", bytes(memory[receipt.table_start :]))
        buffers = []
        for start, length in zip(table[::_TABLE_COLUMNS], table[1::_TABLE_COLUMNS], strict=True):
            buffer = memory[start : start + length]
            buffers.append(
                buffer if may_lend and length >= _LEAST_LENT_BYTES else bytearray(buffer)
            )
        pickled = memory[receipt.pickle_start : receipt.table_start]
        return Parcel([pickled], buffers, table[2::_TABLE_COLUMNS])

    def released(self) -> list[int]:
        """The slots that have been let go of since the last call."""
        starts = [start for start, lease in self._leases.items() if lease() is None]
        for start in starts:
            del self._leases[start]
        return starts

    def close(self) -> None:
        """Batches that are kept stay valid."""
        self._file.close()
        self._mapping = b""


def _room_for(parcel: Parcel, buffers: list[memoryview]) -> int:
    table = 8 * _TABLE_COLUMNS * len(parcel.buffers)
    return (
        sum(len(buffer) + _ALIGNMENT for buffer in buffers)
        + _ALIGNMENT
        + sum(map(len, parcel.pieces))
        + table
    )


def _rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _address(memory: memoryview) -> int:
    return int(np.frombuffer(memory, np.uint8).ctypes.data)

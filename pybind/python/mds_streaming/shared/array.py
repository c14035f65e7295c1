"""Numbers in named shared memory."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mds_streaming.shared.memory import SharedMemory


class SharedArray:
    """An array that all processes of a node see, under one `name`. It starts as zeros."""

    def __init__(self, shape: int | tuple[int, ...], dtype: DTypeLike, name: str) -> None:
        self.shape = tuple(np.ravel(shape).tolist())
        self.dtype = dtype
        self.name = name
        self.shm = SharedMemory(name=name, size=int(np.prod(self.shape)) * np.dtype(dtype).itemsize)

    def numpy(self) -> NDArray[Any]:
        """The array itself, and no copy."""
        return np.ndarray(self.shape, self.dtype, self.shm.buf)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, index: Any) -> Any:
        return self.numpy()[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.numpy()[index] = value


class SharedScalar:
    """One number that all processes of a node see, under one `name`."""

    def __init__(self, dtype: DTypeLike, name: str) -> None:
        self.dtype = dtype
        self.name = name
        self.arr = SharedArray(1, dtype, name)

    def get(self) -> Any:
        return self.arr[0]

    def set(self, value: Any) -> None:
        self.arr[0] = value

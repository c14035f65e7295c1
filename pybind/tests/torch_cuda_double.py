"""What we use of `torch.cuda`, over the driver's double, with the caching allocator's rules.

A freed block is handed out again at once, but only for the stream that it was allocated for, and
only after the work of the streams that `record_stream` named. Work on a block's own stream may
still be running. So each block is handed out with a slow write queued there, as torch's own
`fill_uninitialized_memory` does.
"""

import contextlib
import ctypes
import math
import os
import threading
from ctypes import byref, c_size_t, c_void_p
from types import SimpleNamespace

import numpy as np

driver = ctypes.CDLL("libcuda.so.1")
IGNORED = os.environ.get("DOUBLE_IGNORE")

uint8, int64, float32 = map(np.dtype, ["uint8", "int64", "float32"])

#: Each is an address, a size, a stream, and the events after which no other stream uses it.
free_blocks = []
#: The blocks that came from the driver, and the addresses of those that a tensor has.
all_blocks, in_use = [], set()
most_blocks = math.inf
is_capturing = False
_lock, _thread = threading.RLock(), threading.local()


class OutOfMemoryError(RuntimeError): ...


@contextlib.contextmanager
def _on_the_gpu():
    before = c_void_p()
    driver.cuCtxGetCurrent(byref(before))
    driver.cuCtxSetCurrent(c_void_p(1))
    yield
    driver.cuCtxSetCurrent(before)


def _current_stream(device=None):
    return getattr(_thread, "stream", SimpleNamespace(cuda_stream=0))


@contextlib.contextmanager
def _stream(stream):
    context = c_void_p()
    driver.cuCtxGetCurrent(byref(context))
    assert context, "torch would open a context on GPU 0"
    before, _thread.stream = _current_stream(), stream
    try:
        yield
    finally:
        _thread.stream = before


class Tensor:
    def __init__(self, shape, dtype, address, size):
        self.shape, self.dtype, self._address, self._size = shape, dtype, address, size
        self._stream, self._users = _current_stream().cuda_stream, set()
        in_use.add(address)

    def data_ptr(self):
        return self._address if math.prod(self.shape) else 0

    def record_stream(self, stream):
        if IGNORED != "record_stream":
            self._users.add(stream.cuda_stream)

    def read(self):
        """Queues a copy to the host on the current stream, as a kernel that uses the batch."""
        host = np.zeros(self.shape, self.dtype)
        places = c_void_p(host.ctypes.data), c_void_p(self._address), c_size_t(host.nbytes)
        with _on_the_gpu():
            driver.cuMemcpyDtoHAsync_v2(*places, c_void_p(_current_stream().cuda_stream))
        return host

    def __del__(self):
        events = [c_void_p() for _ in self._users]
        with _on_the_gpu():
            for event, stream in zip(events, self._users, strict=True):
                driver.cuEventCreate(byref(event), 0)
                driver.cuEventRecord(event, c_void_p(stream))
        in_use.remove(self._address)
        free_blocks.append((self._address, self._size, self._stream, events))


def empty(shape, dtype, device):
    size = 1 << (math.prod(shape) * dtype.itemsize).bit_length()
    stream = _current_stream().cuda_stream
    with _lock:
        for block in reversed(list(free_blocks)):
            if block[1:3] == (size, stream) and not any(map(driver.cuEventQuery, block[3])):
                free_blocks.remove(block)
                address = c_void_p(block[0])
                break
        else:
            if len(all_blocks) >= most_blocks:
                raise OutOfMemoryError("CUDA out of memory")
            address = c_void_p()
            driver.cuMemAlloc_v2(byref(address), c_size_t(size))
            all_blocks.append(address.value)
    driver.double_scribble(address, c_size_t(size), c_void_p(stream))
    return Tensor(shape, dtype, address.value, size)


def device(kind, index):
    return f"{kind}:{index}"


cuda = SimpleNamespace(
    init=lambda: None,
    ExternalStream=lambda handle, device: SimpleNamespace(cuda_stream=handle),
    stream=_stream,
    current_stream=_current_stream,
    is_current_stream_capturing=lambda: is_capturing,
)

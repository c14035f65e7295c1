"""A named segment of shared memory."""

import atexit
import mmap
import os
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

#: Where Linux keeps the segments of `multiprocessing.shared_memory`, which so sees ours too.
FOLDER = Path("/dev/shm")


class SharedMemory:
    """Its maker removes it at exit. A process that only attaches to it never does.

    Args:
        name: Without one, it gets a random name.
        create: `True` to make it, `False` to attach to it, or `None` for whichever is possible.
        size: Its bytes, if it is made.
        auto_cleanup: Whether `cleanup` is called at exit.
    """

    def __init__(
        self,
        name: str | None = None,
        create: bool | None = None,
        size: int = 0,
        auto_cleanup: bool = True,
    ) -> None:
        self.name = (name or f"psm_{uuid.uuid4().hex[:16]}").lstrip("/")
        if "/" in self.name:
            raise ValueError(f"the name of shared memory can't have a slash: {name!r}")
        self._path = FOLDER / self.name
        self._maker: int | None = None
        if create or (create is None and not self._path.exists()):
            try:
                self._make(size)
            except FileExistsError:
                if create:
                    raise
        with open(self._path, "r+b") as file:
            self._mapping = mmap.mmap(file.fileno(), 0)
        self.size = len(self._mapping)
        if auto_cleanup:
            atexit.register(self.cleanup)

    def _make(self, size: int) -> None:
        if size <= 0:
            raise ValueError(f"`size` must be positive, but is {size}")
        # It gets its name only once it has its size, so nobody attaches to an empty one.
        with tempfile.NamedTemporaryFile(dir=FOLDER, prefix=".mds-") as file:
            os.posix_fallocate(file.fileno(), 0, size)
            os.link(file.name, self._path)
        self._maker = os.getpid()

    @property
    def buf(self) -> memoryview:
        """Its bytes."""
        return memoryview(self._mapping)

    @property
    def shm(self) -> "SharedMemory":
        """Upstream wraps another object, through which programs reach `name` and `size`."""
        return self

    def is_made_here(self) -> bool:
        """Whether this object made the segment, in this process."""
        return self._maker == os.getpid()

    def cleanup(self) -> None:
        """Removes the segment's name, if this object made it. Those who have it open keep it."""
        if self.is_made_here():
            self._maker = None
            with suppress(FileNotFoundError):
                self._path.unlink()

    def __reduce__(self) -> tuple[type, tuple[str, bool]]:
        return SharedMemory, (self.name, False)

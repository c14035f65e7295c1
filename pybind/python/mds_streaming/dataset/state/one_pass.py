"""How far one iterator over a data set has come, whatever else has read the data set since."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from mds_streaming import _native


class Stateful(Protocol):
    """A data set, as far as its iterators need to know it."""

    def state_dict(self, num_samples: int, from_beginning: bool) -> dict[str, Any]: ...

    def load_state_dict(self, obj: Any) -> None: ...


@dataclass
class Pass:
    job: _native.Job
    start: _native.Start
    #: The samples that this rank's trainer has had of it.
    samples: int = 0
    #: The position after them, where they are packed, bucketed or go through epochs.
    mark: _native.Mark | None = None

    def state_dict(self, dataset: Stateful) -> dict[str, Any]:
        """It goes through the data set's method, since subclasses add their own keys there."""
        token = _ASKING.set((dataset, self))
        try:
            return dataset.state_dict(self.job.consumed_by_all(self.start, self.samples), False)
        finally:
            _ASKING.reset(token)


def asking_pass(dataset: object) -> Pass | None:
    """The pass whose state is being taken from this data set, on this thread."""
    asked, asking = _ASKING.get((None, None))
    return asking if asked is dataset else None


_ASKING: ContextVar[tuple[object, Pass]] = ContextVar("mds_asking_pass")

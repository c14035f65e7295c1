"""How far one iterator over a data set has come, whatever else has read the data set since."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from mds_streaming import _native
from mds_streaming.dataset.state import all_ranks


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
    #: The position after them, if no count tells it: with lanes, or through several epochs.
    handed_out: _native.HandedOut | None = None

    def state_dict(self, dataset: Stateful) -> dict[str, Any]:
        """It goes through the data set's method, since subclasses add their own keys there."""
        token = _ASKING.set((dataset, self))
        try:
            return dataset.state_dict(self.job.consumed_by_all(self.start, self.samples), False)
        finally:
            _ASKING.reset(token)

    def keep_gathered(self, state: dict[str, Any]) -> None:
        """Later states of this rank alone then let the others make their lanes again from here."""
        if self.handed_out:
            self.handed_out.keep_gathered(all_ranks.as_json(state))


def asking_pass(dataset: object) -> Pass | None:
    """The pass whose state is being taken from this data set, on this thread."""
    asked, asking = _ASKING.get((None, None))
    return asking if asked is dataset else None


_ASKING: ContextVar[tuple[object, Pass]] = ContextVar("mds_asking_pass")

"""What a trainer of TRL would have done to a whole data set, as a function of some samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from accelerate import PartialState

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Preparation:
    steps: tuple[Callable[[Rows], Rows], ...] = ()
    #: Whether a step is a filter, as for samples that are too long.
    drops: bool = False

    def __call__(self, samples: Sequence[Any]) -> Rows:
        rows = [{name: _plain(value) for name, value in sample.items()} for sample in samples]
        for step in self.steps:
            rows = step(rows)
        return rows

    def __reduce__(self) -> tuple[Any, ...]:
        """TRL's steps are closures. `datasets` pickles those with dill too, and so installs it."""
        steps = import_module("dill").dumps(self.steps, recurse=True)
        return _in_worker, (steps, self.drops, dict(PartialState._shared_state))


def _in_worker(steps: bytes, drops: bool, process: dict[str, Any]) -> Preparation:
    # TRL's logger raises in a process that doesn't know its rank.
    if not PartialState._shared_state:
        PartialState._shared_state.update(process)
    return Preparation(import_module("dill").loads(steps), drops)


def _plain(value: Any) -> Any:
    """As `datasets` gives it: an array is a list."""
    return value.tolist() if hasattr(value, "tolist") else value

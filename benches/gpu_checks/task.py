"""One row of the report, and the ways in which it can end."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec

CHECKS, BANDWIDTH, TRAINING = "Checks", "Gigabytes a second to the device", "Training steps"


@dataclass(frozen=True)
class Task:
    name: str
    #: Takes a `Rig` and the seconds to work for. Gives a note, or the row's cells by column.
    run: Callable
    seconds: float
    table: str = CHECKS
    #: Neighbours with the same name here share a process, since starting CUDA takes seconds.
    process: str = "checks"


class CheckFailed(Exception):
    """What was seen is wrong."""


class NotMeasured(Exception):
    """This machine lacks something. That is no failure."""


def require(*packages):
    if missing := [name for name in packages if not find_spec(name)]:
        raise NotMeasured(f"needs {' and '.join(missing)}")


def summary(error):
    """One line for a table's cell."""
    line = str(error).strip().partition("\n")[0][:200]
    is_ours = isinstance(error, CheckFailed | NotMeasured)
    return line if is_ours else f"{type(error).__name__}: {line}"

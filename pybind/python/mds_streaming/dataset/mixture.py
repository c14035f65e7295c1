"""Weights that follow a schedule, over streams that each have a cursor and epochs of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from numpy.typing import NDArray

#: A number for each stream: all in their order, some by name or number, or one for all.
ByStream = Sequence[float | None] | NDArray[Any] | Mapping[Any, float] | float


@dataclass(frozen=True)
class Mixture:
    """Mixes a data set's streams, in place of their own weights and upstream's order.

    Args:
        phases: The weights from each key on, such as `{0: [4, 1], "50m": [1, 1]}`. A plain key
            counts the samples of all ranks since the run's start, or with `Pack` the rows. One such
            as `"1000 steps"` counts global batches, and `"900b tokens"` counts packed rows times
            their length. Only the weights' ratios count, and a stream that is left out has none.
        ramp: Whether the weights move in a line from each phase's to the next's, in the unit of the
            later key.
        max_epochs: The epochs after which a stream's weight goes to the others.
    """

    phases: Mapping[Any, ByStream]
    _: KW_ONLY
    ramp: bool = False
    max_epochs: ByStream | None = None


def _as_text(key: float | str) -> str:
    """Rust parses the keys. A whole float, such as `5e7`, is a count too."""
    return str(key if isinstance(key, str) or key % 1 else int(key))


def describe_mixture(mixture: Mixture | None) -> dict[str, Any] | None:
    """A mixture, as Rust takes it."""
    if mixture is None:
        return None
    if not (isinstance(mixture, Mixture) and isinstance(mixture.phases, Mapping)):
        raise TypeError(f"`mixture` must be like `Mixture({{0: [4, 1]}})`, but is {mixture!r}")
    phases = [(_as_text(key), describe_numbers(it)) for key, it in mixture.phases.items()]
    caps = None if mixture.max_epochs is None else describe_numbers(mixture.max_epochs)
    return {"phases": phases, "ramp": mixture.ramp, "max_epochs": caps}


def describe_numbers(numbers: ByStream) -> Any:
    """Plain floats, also from the arrays and tensors that weights are worked out in."""
    given = numbers.tolist() if hasattr(numbers, "tolist") else numbers
    if isinstance(given, Mapping):
        return {str(stream): float(number) for stream, number in given.items()}
    if isinstance(given, Sequence) and not isinstance(given, str):
        return [None if number is None else float(number) for number in given]
    return float(given)

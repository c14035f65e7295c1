"""What the steps that Rust runs have in common."""

from collections.abc import Iterable, Sequence
from typing import Any

from mds_streaming import _native

Output = str | Sequence[str] | None


def as_names(output: Output) -> list[str]:
    return [output] if isinstance(output, str) else list(output or [])


class Step:
    """One of the steps that Rust runs, outside the GIL. It can be pickled."""

    #: Whether it works on pixels, which a function before it may give as a Pillow image.
    _takes_images = False

    def __init__(self, output: Output) -> None:
        self._output = as_names(output)
        step = self._build()
        self._native = step.renamed(self._output) if self._output else step

    def _build(self) -> _native.Step:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_native"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        Step.__init__(self, self._output)


class PerStream(Step):
    """A step for each stream, in their order, such as a crop for each bucket of images."""

    def __init__(self, steps: Iterable[Step], *, output: Output = None) -> None:
        self._steps = list(steps)
        if not all(isinstance(step, Step) for step in self._steps):
            raise TypeError(
                "`PerStream` takes a list of steps such as `Resize(...)`, and no functions"
            )
        self._takes_images = any(step._takes_images for step in self._steps)
        super().__init__(output)

    def _build(self) -> _native.Step:
        return _native.Step.per_stream([step._native for step in self._steps])

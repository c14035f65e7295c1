"""What the transforms that Rust runs have in common."""

from collections.abc import Iterable, Sequence
from typing import Any

from mds_streaming import _native
from mds_streaming.transforms.layout import ImageLayout

Output = str | Sequence[str] | None


def as_names(output: Output) -> list[str]:
    return [output] if isinstance(output, str) else list(output or [])


class Transform:
    """One of the transforms that Rust runs, outside the GIL. It can be pickled."""

    #: Whether it works on pixels, which a function before it may give as a Pillow image.
    _takes_images = False
    #: That of the images that it decodes, if it does.
    _layout: ImageLayout | None = None

    def __init__(self, output: Output) -> None:
        self._output = as_names(output)
        transform = self._build()
        self._native = transform.renamed(self._output) if self._output else transform

    def _build(self) -> _native.Transform:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_native"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        Transform.__init__(self, self._output)


class PerStream(Transform):
    """Shorthand for streams whose own transforms differ in one link. They are in their order."""

    def __init__(self, transforms: Iterable[Transform], *, output: Output = None) -> None:
        self._transforms = list(transforms)
        if not all(isinstance(transform, Transform) for transform in self._transforms):
            raise TypeError(
                "`PerStream` takes a list of transforms such as `Resize(...)`, and no functions"
            )
        self._takes_images = any(transform._takes_images for transform in self._transforms)
        self._layout = next((own._layout for own in self._transforms if own._layout), None)
        super().__init__(output)

    def _build(self) -> _native.Transform:
        return _native.Transform.per_stream([transform._native for transform in self._transforms])

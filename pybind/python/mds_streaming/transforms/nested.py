"""Image transforms that hold others."""

from collections.abc import Sequence
from typing import Any

from mds_streaming import _native
from mds_streaming.transforms.images import Decode, _ImageTransform
from mds_streaming.transforms.transform import Output, Transform


class RandomApply(_ImageTransform):
    """With the probability `p`, applies all of `transforms`, and otherwise none.

    They must be image transforms of this module, without `output` or `report`, and not `Normalize`.
    `report` adds `NAME_applied`, which is 1 or 0.
    """

    def __init__(
        self,
        transforms: Sequence[Transform],
        p: float = 0.5,
        *,
        report: bool = False,
        output: Output = None,
    ) -> None:
        members = _members("RandomApply", transforms)
        super().__init__("RandomApply", output, transforms=members, p=p, report=report)


class Views(Transform):
    """Makes several views of an image that is decoded once. Each view has its own draws.

    Each keyword names a result, and has a count and a list of this module's image transforms:
    `Views(large=(2, [RandomResizedCrop(224)]))` gives `large`, of N x 2 x 3 x 224 x 224. If the
    chain has several columns, each gives a result, such as `large_photo` and `large_mask`.
    """

    _takes_images = True

    def __init__(self, **views: tuple[int, Transform | Sequence[Transform]]) -> None:
        for name, view in views.items():
            if not isinstance(view, tuple | list) or len(view) != 2:
                raise TypeError(f"`{name}` must be a count and a list of transforms: {view!r}")
        self._views = {
            name: (count, _members("Views", transforms))
            for name, (count, transforms) in views.items()
        }
        super().__init__(None)

    def _build(self) -> _native.Transform:
        return _native.Transform.image("Views", self._views)


def _members(holder: str, transforms: Any) -> list[_ImageTransform]:
    members = list(transforms) if isinstance(transforms, Sequence) else [transforms]
    for member in members:
        if not isinstance(member, _ImageTransform) or isinstance(member, Decode):
            raise TypeError(
                f"`{holder}` holds the image transforms of `mds_streaming.transforms`, and no "
                f"`Decode`, `PerStream`, `Views`, functions or torchvision's: {member!r}"
            )
        if member._output:
            raise ValueError(f"a transform within `{holder}` can't have an `output`")
    return members

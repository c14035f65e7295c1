"""Images with a class each, in the columns `x` and `y`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torchvision.datasets import VisionDataset
from torchvision.transforms.functional import to_tensor

from mds_streaming.dataset.preset import PresetDataset


@dataclass
class StandardTransform:
    """Changes an image and its target apart. Unless told otherwise, the image becomes a tensor."""

    transform: Callable[[Any], Any] | None = None
    target_transform: Callable[[Any], Any] | None = None

    def __call__(self, x: Any, y: Any) -> tuple[Any, Any]:
        target = self.target_transform(y) if self.target_transform else y
        return (self.transform or to_tensor)(x), target


class StreamingVisionDataset(PresetDataset, VisionDataset):  # type: ignore[misc]
    """Takes `transforms` for the pair, or `transform` and `target_transform` for its halves."""

    root = None

    def __init__(
        self,
        *,
        transforms: Callable[[Any, Any], Any] | None = None,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if transforms is not None and (transform, target_transform) != (None, None):
            raise ValueError("Only transforms or transform/target_transform can be passed")
        super().__init__(**kwargs)
        self.transform, self.target_transform = transform, target_transform
        self.transforms = transforms or StandardTransform(transform, target_transform)

    def get_item(self, sample_id: int, retry: int = 7) -> Any:
        stored = super().get_item(sample_id)
        return self.transforms(stored["x"], stored["y"])

"""Ready-made data sets for images. Each also takes `StreamingDataset`'s arguments."""

from collections.abc import Callable
from typing import Any

from mds_streaming.dataset.preset import PresetDataset
from mds_streaming.vision.base import StreamingVisionDataset

__all__ = ["StreamingADE20K", "StreamingCIFAR10", "StreamingCOCO", "StreamingImageNet"]

Transform = Callable[..., Any] | None


class StreamingCIFAR10(StreamingVisionDataset):
    """CIFAR-10's images and classes."""


class StreamingImageNet(StreamingVisionDataset):
    """ImageNet's images and classes."""


class StreamingADE20K(PresetDataset):
    """ADE20K's images and masks. `joint_transform` gets the pair first."""

    def __init__(
        self,
        *,
        joint_transform: Transform = None,
        transform: Transform = None,
        target_transform: Transform = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.joint_transform = joint_transform
        self.transform, self.target_transform = transform, target_transform

    def get_item(self, sample_id: int, retry: int = 7) -> Any:
        stored = super().get_item(sample_id)
        pair = stored["x"], stored["y"]
        pair = self.joint_transform(pair) if self.joint_transform else pair
        changes = zip([self.transform, self.target_transform], pair, strict=True)
        return tuple(change(value) if change else value for change, value in changes)


class StreamingCOCO(PresetDataset):
    """COCO's image, id, size, boxes and labels. `transform` takes and gives all but the id."""

    def __init__(self, *, transform: Transform = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.transform = transform

    def get_item(self, sample_id: int, retry: int = 7) -> Any:
        stored = super().get_item(sample_id)
        size, boxes = (
            (stored["htot"], stored["wtot"]),
            (stored["bbox_sizes"], stored["bbox_labels"]),
        )
        values = (stored["img"].convert("RGB"), size, *boxes)
        image, size, *rest = self.transform(*values) if self.transform else values
        return image, stored["img_id"], tuple(size), *rest

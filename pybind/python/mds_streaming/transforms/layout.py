"""How a chain's images are arranged. Arrays don't tell, so it is followed from `Decode` on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mds_streaming import _native


class ImageLayout(NamedTuple):
    channels_last: bool = False
    #: The names of the values that are masks.
    masks: tuple[str, ...] = ()

    def renamed(self, old: Sequence[str], new: Sequence[str]) -> "ImageLayout":
        """For a transform with an `output`. Its results are taken to be in its values' order."""
        if len(old) != len(new) or set(old) == set(new):
            return self._replace(masks=tuple(name for name in self.masks if name in new))
        pairs = zip(old, new, strict=True)
        return self._replace(masks=tuple(after for before, after in pairs if before in self.masks))


def is_pillow(value: Any) -> bool:
    return hasattr(value, "convert")


class Images(list[Any]):
    """What torchvision's transforms made of a list of images. In a batch it is an array."""


def as_files(name: str, value: Any) -> Any:
    """A value as `Decode` takes it."""
    if isinstance(value, list):
        return _native.ImageList([as_files(name, own) for own in value])
    return np.asarray(value) if hasattr(value, "shape") else value


def as_pixels(layout: ImageLayout, name: str, image: Any) -> Any:
    """A tensor or a Pillow image as an array, or a list of them as a list that Rust can read."""
    if isinstance(image, list) and all(is_pillow(own) or hasattr(own, "shape") for own in image):
        return _native.ImageList([as_pixels(layout, name, own) for own in image])
    if not is_pillow(image) or name in layout.masks:
        array = np.asarray(image)
        return array.astype(np.uint8) if name in layout.masks and array.dtype == bool else array
    pixels = np.asarray(image.convert("RGB"))
    return pixels if layout.channels_last else pixels.transpose(2, 0, 1)

"""How a chain's images are arranged. Arrays don't tell, so it is followed from `Decode` on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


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


def as_pixels(layout: ImageLayout, name: str, image: Any) -> Any:
    """A tensor or a Pillow image as an array."""
    if not is_pillow(image) or name in layout.masks:
        array = np.asarray(image)
        return array.astype(np.uint8) if name in layout.masks and array.dtype == bool else array
    pixels = np.asarray(image.convert("RGB"))
    return pixels if layout.channels_last else pixels.transpose(2, 0, 1)

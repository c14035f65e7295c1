"""The augmentations of DeiT and DINO. Their arguments are those of torchvision's v2."""

from collections.abc import Sequence
from typing import Any

from mds_streaming.transforms.images import _ImageTransform
from mds_streaming.transforms.transform import Output

#: How far a factor may stray, or its least and its most.
Jitter = float | Sequence[float] | None
#: A grey, or red, green and blue.
Fill = int | Sequence[int] | None


class RandomVerticalFlip(_ImageTransform):
    """Mirrors an image from top to bottom with the probability `p`. `report` adds
    `NAME_flipped_vertically`, which is 1 or 0."""

    def __init__(self, p: float = 0.5, *, report: bool = False, output: Output = None) -> None:
        super().__init__("RandomVerticalFlip", output, p=p, report=report)


class ColorJitter(_ImageTransform):
    """Changes brightness, contrast, saturation and hue by random factors, in a random order.

    Args:
        brightness: How far the factor may be from 1, or its least and its most.
        contrast: Likewise.
        saturation: Likewise.
        hue: How far the hue may turn, or its least and most turn, from -0.5 to 0.5.
        report: Adds `NAME_jitter_factors`, in the order of these arguments, and
            `NAME_jitter_order`, which lists their indexes as they were applied.
    """

    def __init__(
        self,
        brightness: Jitter = None,
        contrast: Jitter = None,
        saturation: Jitter = None,
        hue: Jitter = None,
        *,
        report: bool = False,
        output: Output = None,
    ) -> None:
        super().__init__(
            "ColorJitter",
            output,
            brightness=brightness,
            contrast=contrast,
            saturation=saturation,
            hue=hue,
            report=report,
        )


class RandomGrayscale(_ImageTransform):
    """Makes an image grey with the probability `p`. It keeps three channels. `report` adds
    `NAME_grayscale`, which is 1 or 0."""

    def __init__(self, p: float = 0.1, *, report: bool = False, output: Output = None) -> None:
        super().__init__("RandomGrayscale", output, p=p, report=report)


class RandomSolarize(_ImageTransform):
    """With the probability `p`, inverts the bytes from `threshold` up. That is a level such as 128,
    and no share of 1. `report` adds `NAME_solarized`, which is 1 or 0."""

    def __init__(
        self, threshold: float, p: float = 0.5, *, report: bool = False, output: Output = None
    ) -> None:
        super().__init__("RandomSolarize", output, threshold=threshold, p=p, report=report)


class GaussianBlur(_ImageTransform):
    """Blurs an image with a Gaussian of random width.

    Args:
        kernel_size: An odd side, or a width and a height.
        sigma: The standard deviation in pixels, or its least and its most.
        report: Adds `NAME_sigma`.
    """

    def __init__(
        self,
        kernel_size: int | Sequence[int],
        sigma: float | Sequence[float] = (0.1, 2.0),
        *,
        report: bool = False,
        output: Output = None,
    ) -> None:
        super().__init__(
            "GaussianBlur",
            output,
            kernel_size=kernel_size,
            sigma=sigma,
            report=report,
        )


class RandAugment(_ImageTransform):
    """Applies several random operations of one strength. A mask follows those that move pixels.

    Args:
        num_ops: How many operations.
        magnitude: Their strength, from 0 to `num_magnitude_bins - 1`.
        num_magnitude_bins: How many strengths there are.
        interpolation: `nearest`, `bilinear` or `bicubic`, for shears and rotations.
        fill: The grey, or the red, green and blue, of what is uncovered. In a mask that is 0.
        report: Adds `NAME_operations`, numbered in torchvision's order, and `NAME_magnitudes`.
    """

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Any = "nearest",
        fill: Fill = None,
        *,
        report: bool = False,
        output: Output = None,
    ) -> None:
        super().__init__(
            "RandAugment",
            output,
            num_ops=num_ops,
            magnitude=magnitude,
            num_magnitude_bins=num_magnitude_bins,
            interpolation=interpolation,
            fill=fill,
            report=report,
        )


class TrivialAugmentWide(_ImageTransform):
    """Applies one random operation of a random strength. The arguments are as for `RandAugment`."""

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: Any = "nearest",
        fill: Fill = None,
        *,
        report: bool = False,
        output: Output = None,
    ) -> None:
        super().__init__(
            "TrivialAugmentWide",
            output,
            num_magnitude_bins=num_magnitude_bins,
            interpolation=interpolation,
            fill=fill,
            report=report,
        )


class RandomErasing(_ImageTransform):
    """Overwrites a random box with the probability `p`. It may follow `Normalize`.

    Args:
        scale: The least and the most of the image's area that a box has.
        ratio: The bounds of a box's height over its width.
        value: A number, one for each channel, or `"random"` for standard normal noise. Before
            `Normalize`, only whole numbers from 0 to 255.
        inplace: Must be false.
        report: Adds `NAME_erased` (top, left, height, width), which is 0s if nothing was erased.
    """

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0.0,
        inplace: bool = False,
        *,
        report: bool = False,
        output: Output = None,
    ) -> None:
        super().__init__(
            "RandomErasing",
            output,
            p=p,
            scale=scale,
            ratio=ratio,
            value=value,
            inplace=inplace,
            report=report,
        )

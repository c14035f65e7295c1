"""The transforms for images. Their arguments are torchvision's, and so are their pixels."""

from collections.abc import Iterable, Sequence
from typing import Any

from mds_streaming import _native
from mds_streaming.transforms.layout import ImageLayout
from mds_streaming.transforms.transform import Output, Transform, as_names

#: A length, or a height and a width.
Size = int | Sequence[int]


class _ImageTransform(Transform):
    _takes_images = True

    def __init__(self, kind: str, output: Output, **options: Any) -> None:
        self._kind = kind
        self._options = options
        super().__init__(output)

    def _build(self) -> _native.Transform:
        return _native.Transform.image(self._kind, self._options)


class AfterFunction(Transform):
    """An image transform that gets a function's bare arrays, and is told how they are arranged."""

    _takes_images = True

    def __init__(self, transform: Transform, layout: ImageLayout) -> None:
        self._transform = transform
        self._given = layout
        super().__init__(None)

    def _build(self) -> _native.Transform:
        options = {"transform": self._transform._native, **self._given._asdict()}
        return _native.Transform.image("AfterFunction", options)


class Decode(_ImageTransform):
    """Turns an image file into RGB, as Pillow's `Image.open(...).convert("RGB")` does.

    It reads JPEG, PNG, WebP, GIF, BMP and TIFF, and scales 16 bits to 8. It takes `bytes`, `jpeg`,
    `png` and `pil` columns, arrays of pixels, and lists of those. It decodes only what later
    transforms need.

    Alpha is dropped, colour profiles are not applied, and an animation gives its first frame. A
    TIFF in JPEG compression, YCbCr, floats or signed integers counts as damaged, as do AVIF, HEIC,
    JPEG XL and PPM. Damage outside the part that a crop needs may go unnoticed, but a JPEG that is
    cut short never does. Resizing follows Pillow 13, which earlier ones miss by up to two levels.

    A clip is an array of T x 3 x H x W or T x H x W x 3, and its masks are T x H x W.

    Args:
        channels_last: Whether an image is height x width x 3, and not 3 x height x width.
        apply_exif_orientation: Whether to turn images as their EXIF data says, or else their XMP.
        max_pixels: A larger image is a bad sample. Without it, Pillow's limit of 178,956,970.
        masks: The columns that are masks. Each keeps its stored values, as height x width. It is
            cropped, flipped and resized with its image, by nearest neighbour, and not normalised.
        clip: Whether a list of images is the frames of one clip, which share each draw. Otherwise
            each image of a list has its own.
    """

    _takes_images = False

    def __init__(
        self,
        *,
        channels_last: bool = False,
        apply_exif_orientation: bool = False,
        max_pixels: int | None = None,
        masks: str | Sequence[str] = (),
        clip: bool = False,
        output: Output = None,
    ) -> None:
        self._layout = ImageLayout(channels_last, tuple(as_names(masks)))
        super().__init__(
            "Decode",
            output,
            channels_last=channels_last,
            apply_exif_orientation=apply_exif_orientation,
            max_pixels=max_pixels,
            masks=self._layout.masks,
            clip=clip,
        )


class RandomResizedCrop(_ImageTransform):
    """Cuts out a box of random area and proportions, and resizes it.

    Args:
        size: The result's side, or its height and width.
        scale: The least and the most of the image's area that a box has.
        ratio: The bounds of a box's width over its height.
        interpolation: `nearest`, `bilinear`, `bicubic` or `lanczos`, also as torchvision or Pillow
            name them.
        antialias: Ignored, as torchvision does for Pillow's images: they are always antialiased.
        report: Adds `NAME_box` (top, left, height, width) and `NAME_size` (the image's height and
            width) to the batch. Unless a function came between, also `NAME_stored_size`, the
            height and width that `Decode` gave.
    """

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
        *,
        report: bool = False,
        output: Output = None,
    ) -> None:
        super().__init__(
            "RandomResizedCrop",
            output,
            size=size,
            scale=scale,
            ratio=ratio,
            interpolation=interpolation,
            report=report,
        )


class Resize(_ImageTransform):
    """Resizes an image.

    Args:
        size: A height and a width; or the length of the shorter side, to keep the proportions.
        interpolation: As for `RandomResizedCrop`.
        max_size: The most that the longer side may become. With `size=None`, its length.
        antialias: As for `RandomResizedCrop`.
    """

    def __init__(
        self,
        size: Size | None,
        interpolation: Any = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
        *,
        output: Output = None,
    ) -> None:
        super().__init__(
            "Resize",
            output,
            size=size,
            interpolation=interpolation,
            max_size=max_size,
        )


class CenterCrop(_ImageTransform):
    """Cuts out the middle of an image. One that is smaller than `size` gets black margins."""

    def __init__(self, size: Size, *, output: Output = None) -> None:
        super().__init__("CenterCrop", output, size=size)


class AspectCrop(_ImageTransform):
    """Resizes an image until it just covers the size whose aspect ratio is nearest, and crops it.

    `Bucket(window, by=COLUMN)` then gives batches of one size.

    Args:
        sizes: Each a height and a width. Of several with one ratio, the nearest in area is taken.
        interpolation: As for `RandomResizedCrop`.
        random: Whether the crop is at a random place, and not in the middle.
        report: As for `RandomResizedCrop`. The box and `NAME_size` are of the resized image.
    """

    def __init__(
        self,
        sizes: Iterable[Sequence[int]],
        interpolation: Any = "bilinear",
        *,
        random: bool = False,
        report: bool = False,
        output: Output = None,
    ) -> None:
        super().__init__(
            "AspectCrop",
            output,
            sizes=list(sizes),
            interpolation=interpolation,
            random=random,
            report=report,
        )


class RandomCrop(_ImageTransform):
    """Cuts out a box at a random place.

    Args:
        size: The box's side, or its height and width.
        padding: Margins to add first: all alike; across and down; or left, top, right and bottom.
        pad_if_needed: Whether to pad an image that is too small. Otherwise it is a bad sample.
        fill: The margins' grey, or their red, green and blue. A mask's are 0.
        padding_mode: `constant`, `edge`, `reflect` or `symmetric`.
        report: As for `RandomResizedCrop`, with the margins counted in.
    """

    def __init__(
        self,
        size: Size,
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill: int | Sequence[int] = 0,
        padding_mode: str = "constant",
        *,
        report: bool = False,
        output: Output = None,
    ) -> None:
        super().__init__(
            "RandomCrop",
            output,
            size=size,
            padding=padding,
            pad_if_needed=pad_if_needed,
            fill=fill,
            padding_mode=padding_mode,
            report=report,
        )


class RandomHorizontalFlip(_ImageTransform):
    """Mirrors an image with the probability `p`. `report` adds `NAME_flipped`, which is 1 or 0."""

    def __init__(self, p: float = 0.5, *, report: bool = False, output: Output = None) -> None:
        super().__init__("RandomHorizontalFlip", output, p=p, report=report)


class Normalize(_ImageTransform):
    """Makes each byte the `float32` (byte / 255 - mean) / std: torchvision's `ToTensor` and then
    its `Normalize`. For `float16` or `bfloat16`, give `batches` `dtypes`.

    Args:
        mean: One number, or one each for red, green and blue.
        std: Likewise.
        inplace: Ignored.
    """

    def __init__(
        self,
        mean: float | Sequence[float],
        std: float | Sequence[float],
        inplace: bool = False,
        *,
        output: Output = None,
    ) -> None:
        super().__init__("Normalize", output, mean=mean, std=std)

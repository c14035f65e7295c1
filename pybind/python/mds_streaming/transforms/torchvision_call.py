"""torchvision's transforms in a chain. They get Pillow images and tensors, since those of v2 pass
over a numpy array without a word."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from mds_streaming.transforms.call import Form, FunctionCall, Named, never_skipped
from mds_streaming.transforms.function import Apply
from mds_streaming.transforms.layout import ImageLayout, Images, is_pillow

#: These act on arrays, which must be height x width x channels.
_OF_ARRAYS = {"ToTensor", "ToImage", "ToPILImage"}
#: These refuse a Pillow image, or pass over it.
_OF_TENSORS = {
    *["Normalize", "ToDtype", "ConvertImageDtype", "LinearTransformation"],
    *["RandomErasing", "GaussianNoise", "ToPureTensor"],
}
#: These move no pixel, so those of v1 can do an image without its masks.
_IN_PLACE = {
    *_OF_ARRAYS,
    *_OF_TENSORS,
    *["PILToTensor", "ColorJitter", "Grayscale", "RandomGrayscale", "GaussianBlur"],
    *["RandomInvert", "RandomPosterize", "RandomSolarize", "RandomAdjustSharpness"],
    *["RandomAutocontrast", "RandomEqualize"],
}
_CHANNELS = (1, 3, 4)


def is_torchvisions(step: Any) -> bool:
    """Whether it is one of torchvision's transforms, or holds one. `Lambda` is a plain function."""
    return any(_names(leaf) and "Lambda" not in _names(leaf) for leaf in _leaves(step))


def _names(step: Any, package: str = "torchvision.transforms") -> set[str]:
    """Those of its classes that are of this package. Nothing needs to be imported for that."""
    return {kind.__name__ for kind in type(step).__mro__ if kind.__module__.startswith(package)}


def _leaves(step: Any) -> list[Any]:
    """The transforms in a container such as `RandomApply`, or else just this one."""
    if "Sequential" in _names(step, "torch.nn"):
        members = step
    elif _names(step) and hasattr(step, "transforms"):
        members = step.transforms
    else:
        return [step]
    return [leaf for member in members for leaf in _leaves(member)]


def _in_turn(step: Any) -> list[Any]:
    """`Compose` is taken apart, since each of its members may need another kind of value."""
    kind = type(step)
    if kind.__name__ == "Compose" and kind.__module__.startswith("torchvision."):
        return [own for member in step.transforms for own in _in_turn(member)]
    if kind.__name__ == "Sequential" and kind.__module__.startswith("torch."):
        return [own for member in step for own in _in_turn(member)]
    return [step]


class TorchvisionCall(FunctionCall):
    """With `keeps_pillow`, `form` takes Pillow images. Otherwise arrays come back as arrays."""

    def __init__(
        self,
        transform: Apply,
        form: Form,
        keeps_dictionaries: bool,
        layout: ImageLayout,
        keeps_pillow: bool,
    ) -> None:
        super().__init__(transform, form, keeps_dictionaries)
        self._steps = _in_turn(transform.function)
        self._layout = layout
        self._keeps_pillow = keeps_pillow

    def _result(self, values: Named, seed: int) -> Any:
        if not all(isinstance(value, list) for _, value in values):
            return self._of_one(values)
        # v1 takes no list, and v2 would give all its images one draw.
        names, lists = zip(*values, strict=True)
        places = zip(*lists, strict=True)
        results = [self._of_one(list(zip(names, place, strict=True))) for place in places]
        if len(values) == 1:
            return Images(results)
        return tuple(Images(own[at] for own in results) for at in range(len(values)))

    def _of_one(self, values: Named) -> Any:
        names = [name for name, _ in values]
        loans = _Loans(self._layout, _masks(self._layout, values), self._keeps_pillow)
        result = tuple(value for _, value in values) if len(values) > 1 else values[0][1]
        for step in self._steps:
            if is_torchvisions(step):
                result = _run(step, names, result, loans)
            else:
                result = step(*result) if _is_several(names, result) else step(result)
        return _map(loans.take_back, names, result)


def _masks(layout: ImageLayout, values: Named) -> set[str]:
    """Beside an image, integers with no axis of channels are a mask too, as a stream's may be."""
    flat = {
        name
        for name, value in values
        if isinstance(value, np.ndarray) and value.ndim == 2 and value.dtype.kind in "iu"
    }
    has_image = any(is_pillow(value) or getattr(value, "ndim", 0) > 2 for _, value in values)
    return {*layout.masks, *(flat if has_image else [])}


def _is_several(names: list[str], value: Any) -> bool:
    return len(names) > 1 and isinstance(value, tuple) and len(value) == len(names)


def _map(convert: Callable[[str, Any], Any], names: list[str], value: Any) -> Any:
    """Also within dictionaries and lists, as v2 looks there."""
    if _is_several(names, value):
        return tuple(_map(convert, [name], own) for name, own in zip(names, value, strict=True))
    if isinstance(value, Mapping):
        return {name: _map(convert, [name], own) for name, own in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map(convert, names[:1], own) for own in value)
    return convert(names[0], value)


def _run(step: Any, names: list[str], value: Any, loans: "_Loans") -> Any:
    leaves = _leaves(step)
    takes_several = bool(_names(step, "torchvision.transforms.v2"))
    given = _map(lambda name, own: loans.lend(_names(leaves[0]), name, own), names, value)
    if not _is_several(names, given):
        return step(given)
    if takes_several:
        return step(*_map(_as_tv_image, names, given))
    images = [at for at, name in enumerate(names) if name not in loans.masks]
    if len(images) > 1 or not all(_names(leaf) & _IN_PLACE for leaf in leaves):
        message = (
            f"torchvision's {type(step).__name__} of v1 can't give {names} the same draws: "
            "take it from `torchvision.transforms.v2`"
        )
        raise never_skipped(TypeError(message))
    return tuple(step(own) if at in images else own for at, own in enumerate(given))


def _as_tv_image(name: str, value: Any) -> Any:
    """Of several plain tensors, v2 would do only the first."""
    is_plain = type(value) is import_module("torch").Tensor and value.ndim > 2
    return import_module("torchvision.tv_tensors").Image(value) if is_plain else value


class _Loans:
    """One sample's arrays, which torchvision has as Pillow images or tensors for a while."""

    def __init__(self, layout: ImageLayout, masks: set[str], keeps_pillow: bool) -> None:
        self.masks = masks
        self._layout = layout
        self._keeps_pillow = keeps_pillow
        self._torch = import_module("torch")
        self._tv_tensors = import_module("torchvision.tv_tensors")
        #: For each name, whether its array became a Pillow image, and where its channels were.
        self._lent: dict[str, tuple[bool, int | None]] = {}

    def lend(self, step: set[str], name: str, value: Any) -> Any:
        """The value as a transform of these classes acts on it."""
        if name in self.masks:
            return self._tv_tensors.Mask(
                value if self._torch.is_tensor(value) else self._tensor(np.asarray(value))
            )
        if is_pillow(value) and step & _OF_TENSORS:
            return import_module("torchvision.transforms.functional").pil_to_tensor(value)
        if not isinstance(value, np.ndarray) or value.ndim < 2:
            return value
        axis = self._channel_axis(value)
        last = value[..., None] if axis is None else np.moveaxis(value, axis, -1)
        if step & _OF_ARRAYS and last.ndim == 3:
            return last
        fits_pillow = last.dtype == np.uint8 and last.ndim == 3 and last.shape[-1] in _CHANNELS
        becomes_pillow = fits_pillow and not step & _OF_TENSORS
        self._lent[name] = becomes_pillow, axis
        if becomes_pillow:
            pixels = last[..., 0] if last.shape[-1] == 1 else last
            return import_module("PIL.Image").fromarray(pixels)
        return self._tensor(np.moveaxis(last, -1, -3))

    def take_back(self, name: str, value: Any) -> Any:
        """An array as it was arranged, unless a transform such as `ToTensor` changed the kind."""
        if isinstance(value, self._tv_tensors.Mask) and name in self.masks:
            return value.numpy()
        if isinstance(value, self._tv_tensors.Image):
            value = value.as_subclass(self._torch.Tensor)
        if name not in self._lent:
            return value
        became_pillow, axis = self._lent[name]
        if became_pillow and is_pillow(value) and not self._keeps_pillow:
            last = np.atleast_3d(np.array(value))
        elif not became_pillow and self._torch.is_tensor(value) and value.ndim > 2:
            if value.dtype == self._torch.bfloat16:
                return value if axis is None else value.movedim(-3, axis)
            last = value.movedim(-3, -1).numpy()
        else:
            return value
        if axis is None:
            return last[..., 0] if last.shape[-1] == 1 else np.moveaxis(last, -1, -3)
        return np.moveaxis(last, -1, axis)

    def _channel_axis(self, array: Any) -> int | None:
        if array.ndim == 2:
            return None
        likely, other = (-1, -3) if self._layout.channels_last else (-3, -1)
        fits = array.shape[likely] in _CHANNELS or array.shape[other] not in _CHANNELS
        return likely if fits else other

    def _tensor(self, array: Any) -> Any:
        return self._torch.from_numpy(np.require(array, requirements=["C", "W"]))

"""Calling a processor of transformers on one conversation's text and images."""

import io
from typing import Any

import numpy as np

from mds_streaming.transforms.call import Named, never_skipped
from mds_streaming.transforms.layout import is_pillow

#: The batch has its own.
_NOT_TAKEN = {"attention_mask", "labels"}


class ProcessorCall:
    """It is tried when it is made, to learn which arrays the processor gives."""

    is_generator = False

    def __init__(self, processor: Any) -> None:
        from PIL import Image

        self._processor = processor
        kind = type(processor).__name__
        # Gemma 3's template prints the token that begins an image.
        names = ["boi_token", "image_token"]
        tokens = [str(own) for name in names if (own := getattr(processor, name, None))]
        if not tokens:
            raise TypeError(f"{kind} has no `image_token`, so its images have no place in a text")
        self._placeholder = next(
            (token for token in tokens if token in str(processor.chat_template)), tokens[-1]
        )
        image = Image.new("RGB", (224, 224), "grey")
        trials = [self._arrays(self._placeholder + " a" * words, [image]) for words in [1, 2]]

        def follows_ids(name: str) -> bool:
            return all(own[name].shape[:2] == own["input_ids"].shape for own in trials)

        given = [name for name in trials[0] if name != "input_ids"]
        self._per_token = list(filter(follows_ids, given))
        self._of_images = [name for name in given if not follows_ids(name)]
        if odd := [name for name in self._per_token if trials[0][name].ndim > 2]:
            raise TypeError(f"{kind} gives {odd}, with an array for each token: call it yourself")
        # Whatever special tokens it puts for an image.
        plain = self._arrays(" a", [])["input_ids"]
        added = processor.tokenizer.added_tokens_decoder.items()
        special = {number for number, own in added if own.special or own.content in tokens}
        self._image_tokens = sorted({*trials[0]["input_ids"].flat} & special - {*plain.flat})

    def description(self) -> dict[str, Any]:
        """Its part of the options of `_native.Transform.chat`."""
        return {
            "placeholder": self._placeholder,
            "per_token": self._per_token,
            "arrays": self._of_images,
            "image_tokens": list(map(int, self._image_tokens)),
        }

    def __call__(self, values: Named, seed: int, sample_id: int) -> list[Named]:
        (_, text), *columns = values
        images = [image for name, value in columns for image in _images_in(name, value)]
        if (places := text.count(self._placeholder)) != len(images):
            raise ValueError(
                f"it has {len(images)} images, but its messages have places for {places}: each "
                'needs a part {"type": "image"}, or `<image>` in a question\'s text'
            )
        of_tokens = ["input_ids", *self._per_token]
        arrays = self._arrays(text, images).items()
        return [[(name, array[0] if name in of_tokens else array) for name, array in arrays]]

    def _arrays(self, text: str, images: list[Any]) -> dict[str, Any]:
        # As `apply_chat_template` does, so that no text gets two.
        bos = self._processor.tokenizer.bos_token
        options = {"add_special_tokens": False} if bos and text.startswith(bos) else {}
        made = self._processor(
            text=[text], images=[images] if images else None, return_tensors="pt", **options
        )
        return {name: _as_array(name, own) for name, own in made.items() if name not in _NOT_TAKEN}


def _as_array(name: str, value: Any) -> Any:
    if not hasattr(value, "numpy"):
        message = f"the processor's {name!r} is a {type(value).__name__}, and no tensor"
        raise never_skipped(TypeError(message))
    array = value.numpy()
    return array.view(np.uint8) if array.dtype == bool else array


def _images_in(name: str, value: Any) -> list[Any]:
    from PIL import Image

    if isinstance(value, list):
        return [image for own in value for image in _images_in(name, own)]
    if isinstance(value, bytes):
        return [Image.open(io.BytesIO(value))] if value else []
    if is_pillow(value):
        return [value]
    if isinstance(value, np.ndarray) and value.ndim == 3 and value.dtype == np.uint8:
        return [Image.fromarray(value.transpose(1, 2, 0) if len(value) == 3 else value)]
    message = (
        f"`Chat` takes images as files, `pil` values or arrays of RGB bytes, but {name!r} holds "
        f"a {type(value).__name__}"
    )
    raise never_skipped(TypeError(message))

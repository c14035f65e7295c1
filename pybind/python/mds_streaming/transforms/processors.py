"""The processors that `Chat` takes, and what Rust needs of each."""

import json
import os
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mds_streaming import _native
from mds_streaming.transforms.call import as_json
from mds_streaming.transforms.layout import is_pillow
from mds_streaming.transforms.processor_call import ProcessorCall
from mds_streaming.transforms.tokenizers import TokenizerSource

_QWEN = {"Qwen2VLProcessor", "Qwen2_5_VLProcessor", "Qwen3VLProcessor"}
_QWEN_IMAGES = {f"Qwen2VLImageProcessor{back_end}" for back_end in ["", "Fast", "Pil"]}


@dataclass(frozen=True)
class QwenProcessor:
    """The processor of Qwen2-VL, Qwen2.5-VL or Qwen3-VL for `Chat`, read without transformers.

    Args:
        model: Its name on the Hugging Face Hub, or the path or URL of its folder.
        min_pixels: An image with fewer is enlarged. Without it, the model's own.
        max_pixels: An image with more is shrunk. Without it, the model's own.
    """

    model: str | os.PathLike[str]
    min_pixels: int | None = None
    max_pixels: int | None = None


class ChatSource(NamedTuple):
    tokenizer: TokenizerSource
    #: For `_native.Transform.chat`.
    options: dict[str, Any]
    takes_images: bool
    call: ProcessorCall | None = None


def source_of(given: Any, template: str | None) -> ChatSource:
    """What a tokenizer or a processor comes down to."""
    if isinstance(given, QwenProcessor):
        tokenizer = TokenizerSource(os.fspath(given.model))
        configurations, settings = tokenizer.qwen_processor(template)
        limits = {"min_pixels": given.min_pixels, "max_pixels": given.max_pixels}
        limits = {name: count for name, count in limits.items() if count is not None}
        settings = json.dumps(json.loads(settings) | limits)
        return ChatSource(tokenizer, {"configurations": configurations, "qwen": settings}, True)
    is_processor = hasattr(given, "image_processor") and hasattr(given, "tokenizer")
    tokenizer = TokenizerSource(given.tokenizer if is_processor else given)
    options: dict[str, Any] = {"configurations": [tokenizer.chat_configuration(template)]}
    if not is_processor:
        return ChatSource(tokenizer, options | {"qwen": None}, False)
    options["configurations"].append(json.dumps({"chat_template": given.chat_template}))
    if _is_plain_qwen(given):
        settings = given.image_processor.to_json_string()
        return ChatSource(tokenizer, options | {"qwen": settings}, True)
    call = ProcessorCall(given)
    is_qwen = any(kind.__name__ in _QWEN for kind in type(given).__mro__)
    options["merge_size"] = given.image_processor.merge_size if is_qwen else None
    return ChatSource(tokenizer, options | call.description(), True, call)


def _is_plain_qwen(processor: Any) -> bool:
    """Whether Rust does just what it does. A subclass may do anything."""
    images = processor.image_processor
    return (
        type(processor).__name__ in _QWEN
        and type(images).__name__ in _QWEN_IMAGES
        and all(type(own).__module__.startswith("transformers.") for own in [processor, images])
        and processor.image_token == "<|image_pad|>"
        and bool(images.do_resize and images.do_convert_rgb)
        and images.resample in range(4)
    )


def as_json_or_images(name: str, value: Any) -> Any:
    """What Python has made, as a `Chat` with a processor takes it."""
    listed = value if isinstance(value, list | tuple) else [value]
    if listed and all(map(_is_image, listed)):
        return _native.ImageList([_for_rust(image) for image in listed])
    return as_json(name, value)


def _is_image(value: Any) -> bool:
    return isinstance(value, bytes) or is_pillow(value) or hasattr(value, "shape")


def _for_rust(image: Any) -> Any:
    if not is_pillow(image):
        return image if isinstance(image, bytes) else np.asarray(image)
    if image.has_transparency_data:
        from PIL import Image

        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image.convert("RGB")).transpose(2, 0, 1)

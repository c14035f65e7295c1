"""The transforms that make token ids, of text, conversations or bytes."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mds_streaming import _native
from mds_streaming.formats.dtypes import dtype_name
from mds_streaming.transforms.processors import source_of
from mds_streaming.transforms.tokenizers import TokenizerSource
from mds_streaming.transforms.transform import Output, Transform


class Tokenize(Transform):
    """Turns text into `input_ids`, the same as those of `mds convert`.

    Given two columns, a prompt and its completion, it tokenises the one text that they make, and
    also gives `labels`, which are -100 for the prompt. No text gets two BOS or two end tokens.

    A name or a folder gives the ids of transformers 5's `AutoTokenizer`, and a `tokenizer.json`
    those of that file alone. A folder is refused if it has code of its own, `fix_mistral_regex`, or
    a class that we don't follow: pass the object then. `split_special_tokens` is always refused.

    Args:
        tokenizer: A model's name on the Hugging Face Hub; the path or URL of a `tokenizer.json` or
            its folder; or a fast tokenizer of `transformers` or `tokenizers`.
        bos_text: Its tokens go before each document's.
        eos_text: Its tokens go after them.
        max_length: Longer texts are cut. Special tokens stay, and count, but a completion that is
            cut has no end token.
    """

    def __init__(
        self,
        tokenizer: Any,
        bos_text: str = "",
        eos_text: str = "",
        max_length: int | None = None,
        *,
        output: Output = None,
    ) -> None:
        self._definition = TokenizerSource(tokenizer).definition(max_length)
        self._options = {"bos_text": bos_text, "eos_text": eos_text, "max_length": max_length}
        super().__init__(output)

    def _build(self) -> _native.Transform:
        return _native.Transform.tokenize(self._definition.load(), self._options)


class Chat(Transform):
    """Turns a list of messages into the `input_ids` of `apply_chat_template`, and `labels`.

    Given several columns, such as a prompt and the chosen answer, it joins their messages and
    trains on those of the last alone. A message with `weight: 0` is not trained on. A template in
    whose text the assistant's turns can't be told is refused.

    With a processor, columns of images may follow those of the messages. It then also gives what
    the model takes of them, such as `pixel_values`. The Qwen-VL family's work is done in Rust, and
    any other processor is called in Python. Its arrays are padded or packed if they have an integer
    for each token, and otherwise joined along their first axis. Images are taken as the processor
    takes `Image.open(file)`: laid on white, and not turned by EXIF.

    Null keys are absent, as are the nulls that pad Parquet's structs. If a call's argument is
    really null in such data, store the messages as a JSON string. Consecutive answers that a
    template merges need the same `weight`. Where the next role's marker stops the model, as in GLM,
    it is trained on, and added after a last answer.

    Templates run on minijinja, which lacks `%` formatting, and differs from Jinja in HTML escaping,
    and outside `tojson` in tiny or huge floats and unprintable characters. `strftime_now` gives the
    day on which the run began, also after a resume.

    Args:
        tokenizer: As for `Tokenize`; or a processor of `transformers`, or a `QwenProcessor`.
        template: A Jinja template, a `Path` to one, or the name of one of the tokenizer's. Without
            it, the tokenizer's own.
        tools: The column that has each conversation's tools, or the JSON schemas that all have.
        train_on: `assistant` for each of its turns, `last` for its last one, or `all`.
        max_length: Longer conversations lose their end.
        variables: More for the template, such as `{"enable_thinking": False}`.
        add_generation_prompt: Makes prompts for a model to answer, and no labels.
    """

    def __init__(
        self,
        tokenizer: Any,
        template: str | os.PathLike[str] | None = None,
        tools: str | Sequence[Mapping[str, Any]] | None = None,
        train_on: str = "assistant",
        max_length: int | None = None,
        *,
        variables: Mapping[str, Any] | None = None,
        add_generation_prompt: bool = False,
        output: Output = None,
    ) -> None:
        if isinstance(template, os.PathLike):
            template = Path(template).read_text(encoding="utf-8-sig")
        source = source_of(tokenizer, template)
        if source.takes_images and output:
            raise ValueError(
                "a processor's results have the names that its model takes: leave out `output`"
            )
        self._definition = source.tokenizer.definition(max_length)
        self._takes_files = source.takes_images
        self._processor_call = source.call
        self.tools_column = tools if isinstance(tools, str) else None
        self._options = {
            "template": template,
            **source.options,
            "add_generation_prompt": add_generation_prompt,
            "variables": json.dumps(dict(variables)) if variables else None,
            "tools_column": self.tools_column,
            "tools": None if tools is None else json.dumps(tools),
            "train_on": train_on,
            "max_length": max_length,
        }
        super().__init__(output)

    def _build(self) -> _native.Transform:
        call = self._processor_call
        return self._calling(_native.Transform.of_function(call, False) if call else None)

    def _calling(self, processor_call: _native.Transform | None) -> _native.Transform:
        """With the processor's call wherever that runs, such as on workers."""
        return _native.Transform.chat(self._definition.load(), self._options, processor_call)


class FromBytes(Transform):
    """Reads a column of bytes as an array, as `numpy.frombuffer` does.

    Args:
        dtype: The elements' type, little-endian.
        shape: One of its axes may be -1. Without it, there is one axis.
    """

    def __init__(
        self, dtype: Any, shape: int | Sequence[int] | None = None, *, output: Output = None
    ) -> None:
        axes = [-1] if shape is None else [shape] if isinstance(shape, int) else list(shape)
        if any(axis < -1 for axis in axes):
            raise ValueError(f"an axis must be positive or -1, but `shape` is {shape}")
        self._dtype = dtype_name(dtype)
        self._shape = [None if axis == -1 else axis for axis in axes]
        super().__init__(output)

    def _build(self) -> _native.Transform:
        return _native.Transform.from_bytes(self._dtype, self._shape)

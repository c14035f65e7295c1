"""The ways of naming a tokenizer, and what Rust needs of each."""

import functools
import json
import os
from dataclasses import dataclass
from typing import Any

from mds_streaming import _native, _remotes


@dataclass(frozen=True)
class Definition:
    """A `tokenizer.json`. A copy in another process needs no file and no network."""

    text: str
    place: str

    def load(self) -> _native.Tokenizer:
        return _load(self.text, self.place)


# Transforms often share a tokenizer, and a large one takes a second to load.
_load = functools.lru_cache(maxsize=2)(_native.Tokenizer)


class TokenizerSource:
    """A name, a path or a URL; or an object of `transformers` or `tokenizers`."""

    def __init__(self, given: Any) -> None:
        self._given = given
        self._model = None
        if isinstance(given, str | os.PathLike):
            _remotes.offer_to_rust()
            self._model = _native.Model(os.fspath(given))

    def definition(self, max_length: int | None) -> Definition:
        if self._model:
            text, truncates_the_start = self._model.tokenizer()
            definition = Definition(text, self._model.place())
        else:
            definition = self._definition_of_object()
            truncates_the_start = getattr(self._given, "truncation_side", "right") != "right"
        if max_length and truncates_the_start:
            raise ValueError(
                "`max_length` cuts the end, but the tokenizer's `truncation_side` is left: "
                "pass the object, with that set to right"
            )
        return definition

    def _definition_of_object(self) -> Definition:
        backend = getattr(self._given, "backend_tokenizer", self._given)
        kind = type(self._given).__name__
        if not hasattr(backend, "to_str"):
            raise TypeError(f"`tokenizer` must be a name, a path or a fast tokenizer, not a {kind}")
        # This setting is no part of the definition.
        if getattr(self._given, "split_special_tokens", False):
            raise ValueError("a tokenizer with `split_special_tokens` can't be used")
        return Definition(backend.to_str(), f"the {kind}")

    def qwen_processor(self, template: str | None) -> tuple[list[str], str]:
        """For a model's files: its processor's configurations, and its settings for images."""
        assert self._model
        return self._model.qwen_processor(template)

    def chat_configuration(self, template: str | None) -> str:
        """Its templates and special tokens, as JSON. `template` may name one of the former."""
        if self._model:
            return self._model.chat(template)
        settings = {
            name: getattr(self._given, name, None)
            for name in ["chat_template", "sanitize_control_tokens"]
        }
        return json.dumps({**getattr(self._given, "special_tokens_map", {}), **settings})

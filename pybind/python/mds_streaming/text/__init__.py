"""Ready-made data sets for text. Each also takes `StreamingDataset`'s arguments."""

from importlib import import_module
from typing import Any

import numpy as np

from mds_streaming.dataset.preset import PresetDataset

__all__ = ["StreamingC4", "StreamingEnWiki", "StreamingPile"]


class _Tokenized(PresetDataset):
    """Tokenises the column `text`, and cuts or pads it to `max_seq_len`."""

    def __init__(
        self, *, tokenizer_name: str, max_seq_len: int, group_method: str, **kwargs: Any
    ) -> None:
        if group_method != "truncate":
            raise ValueError(f"group_method must be 'truncate', but is {group_method!r}")
        super().__init__(**kwargs)
        self.tokenizer_name, self.max_seq_len = tokenizer_name, max_seq_len
        self.group_method = group_method
        self.tokenizer = import_module("transformers").AutoTokenizer.from_pretrained(tokenizer_name)
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token

    def _tokenize(self, text_sample: dict[str, Any]) -> Any:
        fit = {"truncation": True, "padding": "max_length", "max_length": self.max_seq_len}
        return self.tokenizer(text_sample["text"], **fit)

    def get_item(self, sample_id: int, retry: int = 7) -> Any:
        return self._tokenize(super().get_item(sample_id))


class StreamingC4(_Tokenized):
    """C4, tokenised as it is read."""


class StreamingPile(_Tokenized):
    """The Pile, tokenised as it is read."""


class StreamingEnWiki(PresetDataset):
    """MLPerf's masked Wikipedia, as the inputs and labels of BERT."""

    def get_item(self, sample_id: int, retry: int = 7) -> Any:
        stored = super().get_item(sample_id)

        def numbers(column: str) -> Any:
            return np.frombuffer(stored[column], np.int32).copy()

        tokens = numbers("input_ids")
        # The loss ignores this label.
        labels = np.full(tokens.shape, -100)
        labels[numbers("masked_lm_positions")] = numbers("masked_lm_ids")
        masks = {"token_type_ids": numbers("segment_ids"), "attention_mask": numbers("input_mask")}
        return {"input_ids": tokens, **masks, "labels": labels}

"""What Trainer evaluates on. Its metrics are exact only for rows that it can index itself."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset, default_collate

from mds_streaming.dataset import hooks
from mds_streaming.dataset.batches import tensor_maker
from mds_streaming.dataset.batching import Pack
from mds_streaming.integrations.huggingface.filler import IGNORED
from mds_streaming.integrations.huggingface.rows import RowReader, take_rows


class Place(NamedTuple):
    sample_id: int
    row: int
    #: The rows that the sample has in all.
    rows: int


class Places(Dataset[Any]):
    """Each row's place. Without `counts`, a sample is one row."""

    def __init__(self, ids: Any, counts: Any) -> None:
        self._ids = ids
        self._starts = None if counts is None else np.concatenate([[0], np.cumsum(counts)])

    def __len__(self) -> int:
        return len(self._ids) if self._starts is None else int(self._starts[-1])

    def __getitem__(self, at: int) -> Place:
        if self._starts is None:
            return Place(int(self._ids[at]), 0, 1)
        sample = int(np.searchsorted(self._starts, at, side="right")) - 1
        start, end = self._starts[sample : sample + 2].tolist()
        return Place(int(self._ids[sample]), at - start, end - start)


class Samples(Dataset[Any]):
    """The rows themselves, for a `data_collator`."""

    def __init__(self, reader: RowReader, places: Places) -> None:
        self._reader = reader
        self._places = places

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, at: int) -> Any:
        return _rows_at(self._reader, [self._places[at]])[0]


class Arrays(RowReader):
    """Collates places in Rust, as training does."""

    def collate(self, places: Sequence[Place]) -> dict[str, Any]:
        counts = {place.sample_id: place.rows for place in places}
        batch = self._by_id.batch(list(counts), self._for_arrays) or {}
        to_tensor = tensor_maker(self._for_arrays)
        for name, value in batch.items():
            if to_tensor and isinstance(value, np.ndarray):
                batch[name] = to_tensor(name, value)
        ends = np.cumsum(list(counts.values())).tolist()
        if not any(len(own) - name.endswith("_offsets") == ends[-1] for name, own in batch.items()):
            raise _changed(list(counts))
        end_of = dict(zip(counts, ends, strict=True))
        rows = [end_of[place.sample_id] - place.rows + place.row for place in places]
        return batch if rows == list(range(ends[-1])) else take_rows(batch, rows)

    @cached_property
    def _for_arrays(self) -> dict[str, Any]:
        return self.describe(self.media.with_offsets(self.options) | {"tensors": "torch"})


class Pieces(RowReader):
    """In place of `pack`: each document has a padded row, or several if it is too long for one.

    So predictions come in the samples' order, and a metric can tell the documents apart.
    """

    def rows(self, sample_id: int) -> list[Any]:
        return [piece for row in super().rows(sample_id) for piece in self._cut(row)]

    def _cut(self, row: Any) -> list[dict[str, Any]]:
        pack: Pack = self.options["pack"]
        column = pack.column
        prefix = column.removesuffix("input_ids") if column.endswith("input_ids") else f"{column}_"
        labels = next((name for name in [f"{prefix}labels", "labels"] if name in row), column)
        tokens = {name: np.asarray(row[name]) for name in pack.per_token}
        zeros = np.zeros(len(row[column]), np.int64)
        tokens |= {name: np.asarray(row.get(name, zeros)) for name in self.media.per_token}
        tokens["input_ids"] = np.asarray(row[column], np.int64)
        tokens["labels"] = np.asarray(row[labels], np.int64)
        unused = {column, labels, *tokens, *self._left_out}
        others = {name: value for name, value in row.items() if name not in unused}
        length = len(tokens["input_ids"])
        images = np.isin(tokens["input_ids"], self.media.image_tokens)
        if length > pack.length and images.any():
            is_truncated = pack.overlong == "truncate" and not images[pack.length :].any()
            length = pack.length if is_truncated else 0
        elif length > pack.length:
            length = {"truncate": pack.length, "drop": 0}.get(pack.overlong or "split", length)
        return [
            others | {name: own[at : at + pack.length] for name, own in tokens.items()}
            for at in range(0, length, pack.length)
        ]

    @cached_property
    def _left_out(self) -> set[str]:
        """Packing keeps a stored column only if an option names it."""
        if not hooks.reads_plainly(self.dataset):
            return set()
        named = {*self.options.get("columns", ()), *self.options.get("transforms", ())}
        named |= {name for stream in self.dataset.streams for name in stream._transforms or ()}
        return set(self._by_id.stored_columns()) - named

    def collate(self, places: Sequence[Place]) -> dict[str, Any]:
        pack: Pack = self.options["pack"]
        rows = _rows_at(self, places)
        fill = dict.fromkeys([*pack.per_token, *self.media.per_token], 0)
        fill |= {"input_ids": pack.pad, "labels": IGNORED}
        batch: dict[str, Any] = {}
        for name in rows[0]:
            if name in self.media.arrays:
                continue
            values = [row[name] for row in rows]
            if name in fill:
                batch[name] = pad_sequence(list(map(torch.tensor, values)), True, fill[name])
            else:
                batch |= _joined(name, values)
        # Nothing predicts a row's first token.
        batch["labels"][:, 0] = IGNORED
        lengths = torch.tensor([len(row["input_ids"]) for row in rows])
        positions = torch.arange(int(lengths.max())).repeat(len(rows), 1)
        mask = (positions < lengths[:, None]).long()
        if self.media.arrays:
            # The model works out its positions, which may go by the images.
            return batch | {"attention_mask": mask} | self.media.joined(rows)
        return batch | {"attention_mask": mask, "position_ids": positions}


def _joined(name: str, values: list[Any]) -> dict[str, Any]:
    """A column that comes once for each piece, as packing gives it."""
    if isinstance(values[0], np.ndarray | torch.Tensor) and values[0].ndim:
        offsets = torch.tensor([0, *map(len, values)]).cumsum(0)
        return {name: torch.from_numpy(np.concatenate(values)), f"{name}_offsets": offsets}
    is_number = isinstance(values[0], int | float | np.number | np.ndarray | torch.Tensor)
    return {name: default_collate(values) if is_number else values}


def collate_for_model(
    reader: Arrays | Pieces, accepted: Collection[str] | None, places: Sequence[Place]
) -> dict[str, Any]:
    batch = reader.media.for_model(reader.collate(places))
    return {name: own for name, own in batch.items() if accepted is None or name in accepted}


def _rows_at(reader: RowReader, places: Sequence[Place]) -> list[Any]:
    rows = {own: reader.rows(own) for own in dict.fromkeys(place.sample_id for place in places)}
    if changed := [own for own, _, count in places if len(rows[own]) != count]:
        raise _changed(changed)
    return [rows[place.sample_id][place.row] for place in places]


def _changed(ids: list[int]) -> ValueError:
    return ValueError(
        f"the samples {ids} gave another number of rows than when they were counted: a transform "
        "must keep no state, and draw only from its parameter `rng`"
    )

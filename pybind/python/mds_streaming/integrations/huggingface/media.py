"""The columns of conversations with images, of which a batch has no row for each conversation."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from mds_streaming.dataset import hooks
from mds_streaming.transforms.call import as_it_is
from mds_streaming.transforms.chains import chains_of
from mds_streaming.transforms.transform import PerStream, Transform


class Media(NamedTuple):
    """All are empty unless a `Chat` has a processor."""

    per_token: Sequence[str] = ()
    arrays: Sequence[str] = ()
    image_tokens: Sequence[int] = ()

    @classmethod
    def of(cls, dataset: Any, options: Mapping[str, Any]) -> "Media":
        given = [options.get("transforms")]
        if hooks.has_stream_transforms(dataset):
            given += [stream._transforms for stream in dataset.streams]
        links = [
            link for own in given for chain in chains_of(own, as_it_is) for link in chain.links
        ]
        links += [own for link in links if isinstance(link, PerStream) for own in link._transforms]
        found = (link._native.media() for link in links if isinstance(link, Transform))
        return next((cls(*own) for own in found if own), cls())

    def with_offsets(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """These options of `batches`, such that rows can be taken out of a batch."""
        flat = {"flat": [*options.get("flat", ()), *self.arrays]} if self.arrays else {}
        return {**options, **flat}

    def for_model(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Without those offsets, and without arrays whose images have all been taken out."""
        unwanted = {f"{name}_offsets" for name in self.arrays}
        unwanted |= {name for name in self.arrays if name in batch and not len(batch[name])}
        return {name: value for name, value in batch.items() if name not in unwanted}

    def warn_if_absent(self, batch: Mapping[str, Any]) -> None:
        """For a sharded model, all of whose layers must run on all ranks."""
        if self.arrays and not batch.keys() & self.arrays:
            warnings.warn(
                "This rank's batch has no image, so it won't run the vision tower. Ranks that do "
                "will wait for it, unless the tower is frozen and not sharded.",
                stacklevel=2,
            )

    def joined(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, torch.Tensor]:
        """The images' arrays as a batch has them: further axes are padded with zeros."""
        batch = {}
        for name in self.arrays:
            if parts := [np.asarray(row[name]) for row in rows if len(row.get(name, ()))]:
                most = np.max([part.shape for part in parts], axis=0)
                padded = [
                    np.pad(part, [(0, 0), *((0, more) for more in (most - part.shape)[1:])])
                    for part in parts
                ]
                batch[name] = torch.from_numpy(np.concatenate(padded))
        return batch

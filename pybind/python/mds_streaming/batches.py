"""Batches that Rust gathers, with no Python for each sample and no worker processes."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from mds_streaming import _native
from mds_streaming._pass import Pass, Stateful
from mds_streaming.encodings import replaced_encodings


@dataclass(frozen=True)
class Pad:
    """Pads a column's arrays at their ends, to the longest in the batch.

    Args:
        value: What to pad with.
        max_length: Longer arrays are cut to this.
        multiple_of: The length is rounded up to a multiple of this. Make it `max_length`, and all
            batches have one shape.
        mask: The name of an array with 1 for values and 0 for padding, or `None` for none.
    """

    value: float = 0
    max_length: int | None = None
    multiple_of: int = 1
    mask: str | None = "attention_mask"


class Batches(Iterator[dict[str, Any]]):
    """What `StreamingDataset.batches` gives, for these arguments.

    Args:
        columns: The columns to read. The others are not touched.
        pad: How to pad each column whose arrays vary in length.
        flat: Columns whose arrays are joined end to end instead. `NAME_offsets` then has
            their starts, and the last one's end.
        dtypes: The type for an array, by its name. A number that doesn't fit is an error.
        tensors: `numpy` (the default) or `torch`. On a GPU, `torch` (the default) or `dlpack`.
        device: A GPU, such as `cuda:0`.
        drop_last: Whether to leave out a last batch that is short.
        prefetch: How many batches are gathered ahead.
        threads: How many threads gather.
        pinned_buffers: For a GPU, how many page-locked buffers take turns.
    """

    def __init__(
        self,
        dataset: Stateful,
        native: _native.Batches,
        convert: Callable[[Any], Any] | None,
        own_pass: Pass,
    ) -> None:
        self._dataset, self._convert, self._pass = dataset, convert, own_pass
        self._native: Iterator[tuple[int, dict[str, Any]]] = native
        self._stopper = native.stopper()

    @property
    def num_samples_yielded(self) -> int:
        """The samples in the batches so far."""
        return self._pass.samples

    @num_samples_yielded.setter
    def num_samples_yielded(self, samples: int) -> None:
        self._pass.samples = samples

    def __next__(self) -> dict[str, Any]:
        native = self._native
        try:
            samples, batch = next(native)
            if self._convert:
                for name, value in batch.items():
                    batch[name] = value if type(value) is list else self._convert(value)
        except BaseException as error:
            was_closed_meanwhile = self._native is not native
            # Going on would skip the batch that failed.
            self.close()
            del native
            if was_closed_meanwhile and isinstance(error, Exception):
                raise StopIteration from None
            raise
        self._pass.samples += samples
        return batch

    def close(self) -> None:
        """Stops the gathering and its fetches, from any thread. Dropping the iterator does too."""
        self._native = iter(())
        self._stopper.stop()

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches yielded so far, for the data set's `load_state_dict`."""
        return self._pass.state_dict(self._dataset)


def describe_arrays(
    pad: Mapping[str, Pad] | None, flat: Sequence[str], dtypes: Mapping[str, Any] | None
) -> dict[str, Any]:
    """How columns become arrays, as Rust takes it."""
    if set(flat) & set(pad or {}):
        raise ValueError("a column can be padded or flat, but not both")
    return {
        "pad": {name: vars(padding) for name, padding in (pad or {}).items()},
        "flat": flat,
        "dtypes": dtype_names(dtypes),
        "listed_encodings": replaced_encodings(),
    }


def dtype_names(dtypes: Mapping[str, Any] | None) -> dict[str, str]:
    """numpy's and torch's types, by their names."""
    named = {name: str(dtype).removeprefix("torch.") for name, dtype in (dtypes or {}).items()}
    return {
        name: np.dtype(dtype).name if isinstance(dtype, type) else named[name]
        for name, dtype in (dtypes or {}).items()
    }


def gpu_number(device: Any) -> int | None:
    """The number in `cuda:1`, torch's current one for `cuda`, and `None` for the CPU."""
    match = re.fullmatch(r"cpu|(cuda)(?::(\d+))?", str(device or "cpu"))
    if not match:
        raise ValueError(f"`device` must be like 'cpu' or 'cuda:0', but is {device!r}")
    if not match[1] or match[2]:
        return int(match[2]) if match[2] else None
    try:
        cuda = import_module("torch").cuda
    except ImportError:
        return 0
    return int(cuda.current_device()) if cuda.is_available() else 0


def converter(tensors: str | None, is_on_gpu: bool) -> Callable[[Any], Any] | None:
    """What turns one of Rust's arrays into the kind that was asked for."""
    kinds = ["torch", "dlpack"] if is_on_gpu else ["numpy", "torch"]
    if tensors not in (None, *kinds):
        raise ValueError(f"on this device, `tensors` must be one of {kinds}, but is {tensors!r}")
    if (tensors or kinds[0]) != "torch":
        return None
    torch = import_module("torch")
    # The clone is a fast copy within the GPU, into memory of torch's own. So it follows torch's
    # rules on any stream, and ours is done with as soon as that copy is.
    return (lambda array: torch.from_dlpack(array).clone()) if is_on_gpu else torch.from_numpy

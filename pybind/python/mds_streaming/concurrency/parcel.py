"""A batch of any nesting, as a pickle and the memory of its tensors and large arrays."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mds_streaming import _native

#: A smaller array is cheaper to keep inside the pickle.
_LEAST_APART = 4096


@dataclass
class Parcel:
    #: The pickle, in pieces. Each large `bytes` is one, and so is not copied for this.
    pieces: list[Any]
    #: Memory that the pickle refers to. After `upload`, the tensors' is on a GPU.
    buffers: list[Any]
    is_tensor: Sequence[int]

    @classmethod
    def of(cls, batch: Any) -> "Parcel":
        packer = _Packer()
        _Pickler(packer).dump(batch)
        return cls(packer.pieces, packer.buffers, packer.is_tensor)

    def upload(self, uploader: _native.Uploader) -> None:
        """Starts the tensors' copy to the GPU, which nothing waits for until `open`."""
        places = [place for place, is_tensor in enumerate(self.is_tensor) if is_tensor]
        arrays = [np.frombuffer(self.buffers[place], np.uint8) for place in places]
        for place, array in zip(places, uploader.upload(arrays), strict=True):
            self.buffers[place] = array

    def open(self) -> Any:
        whole = self.pieces[0] if len(self.pieces) == 1 else b"".join(self.pieces)
        return pickle.loads(whole, buffers=self.buffers)


class _Packer:
    """What a pickler writes into."""

    def __init__(self) -> None:
        self.pieces: list[Any] = []
        self.buffers: list[memoryview] = []
        self.is_tensor: list[int] = []
        #: The buffer that the pickler is about to come to, if that is a tensor's.
        self.of_tensor: pickle.PickleBuffer | None = None

    def write(self, piece: Any) -> None:
        self.pieces.append(piece.raw() if isinstance(piece, pickle.PickleBuffer) else piece)

    def stays_inside(self, buffer: pickle.PickleBuffer) -> bool:
        is_tensor = buffer is self.of_tensor
        memory = buffer.raw()
        if not is_tensor and memory.nbytes < _LEAST_APART:
            return True
        self.buffers.append(memory)
        self.is_tensor.append(is_tensor)
        return False


class _Pickler(pickle.Pickler):
    def __init__(self, packer: _Packer) -> None:
        super().__init__(packer, protocol=5, buffer_callback=packer.stays_inside)
        self._packer = packer

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and not value.flags.writeable:
            # From torch's workers it would come writable.
            return value.copy("K").__reduce_ex__(5)
        if not isinstance(value, Tensor) or not _is_plain_memory(value):
            return NotImplemented
        if type(value) is not Tensor:
            return _as_subclass, (value.as_subclass(Tensor), type(value), vars(value))
        tensor = value.detach() if value.requires_grad else value
        if tensor.is_conj() or tensor.is_neg() or not tensor.is_contiguous():
            # A clone has no gaps, and keeps the order of the axes, as in `channels_last`.
            tensor = tensor.clone()
        size = tensor.numel()
        flat = tensor.as_strided((size,), (1,)) if size else tensor.new_zeros(1)
        buffer = self._packer.of_tensor = pickle.PickleBuffer(flat.view(torch.uint8).numpy())  # type: ignore[arg-type]
        layout = (tensor.dtype, tuple(tensor.shape), tensor.stride())
        return _tensor_over, (buffer, *layout, value.requires_grad)


def _is_plain_memory(tensor: Tensor) -> bool:
    """Any other is pickled in torch's own way."""
    kind = type(tensor)
    return (
        tensor.is_cpu
        and tensor.layout == torch.strided
        and not (tensor.is_nested or tensor.is_quantized)
        and kind.__reduce_ex__ is Tensor.__reduce_ex__
        and kind.__torch_dispatch__ is Tensor.__torch_dispatch__
    )


def _tensor_over(
    memory: Any,
    dtype: torch.dtype,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    requires_grad: bool,
) -> Tensor:
    if isinstance(memory, _native.Upload):
        flat: Tensor = memory.receive().view(dtype)
    else:
        flat = torch.frombuffer(memory, dtype=dtype)
    return flat.as_strided(shape, strides).requires_grad_(requires_grad)


def _as_subclass(tensor: Tensor, kind: type[Tensor], attributes: dict[str, Any]) -> Tensor:
    result = tensor.as_subclass(kind)
    vars(result).update(attributes)
    return result

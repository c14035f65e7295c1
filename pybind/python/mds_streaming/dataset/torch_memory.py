"""Memory for a GPU's batches, from torch's caching allocator."""

from collections.abc import Sequence

import torch


class TorchMemory:
    """Tensors that Rust uploads into, on the CUDA stream with the given handle."""

    def __init__(self, gpu: int, stream: int) -> None:
        torch.cuda.init()  # type: ignore[no-untyped-call]
        self._device = torch.device("cuda", gpu)
        self._stream = torch.cuda.ExternalStream(stream, self._device)  # type: ignore[no-untyped-call]

    def allocate(
        self, arrays: Sequence[tuple[str, Sequence[int]]]
    ) -> list[tuple[torch.Tensor, int]]:
        """A tensor and its address for each type's name and shape. Any thread may call this."""
        # On any other stream, earlier work could still be using the memory during the upload.
        with torch.cuda.stream(self._stream):
            tensors = [
                torch.empty(shape, dtype=getattr(torch, name), device=self._device)
                for name, shape in arrays
            ]
        return [(tensor, tensor.data_ptr()) for tensor in tensors]

    def hand_over(self, tensor: torch.Tensor) -> int:
        """Gives the handle of the current stream, which Rust then makes wait for the upload."""
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "a batch can't be taken while its stream captures a CUDA graph: take it before, "
                "and copy it into the graph's input"
            )
        current = torch.cuda.current_stream(self._device)
        # Once freed, the memory gets its next upload only after this stream's work on it.
        tensor.record_stream(current)
        return int(current.cuda_stream)

"""Noticing that accelerate, or Hugging Face's Trainer through it, is about to lose samples.

Its loaders take a data set to be the whole of the data, and share it out. Ours is one rank's share
already. They tell a data set nothing, and accelerate's public hooks are only for saving and loading
states. So the call stack is the only sign, which forked workers inherit too.
"""

import sys
import traceback
from collections.abc import Callable
from typing import Any

from mds_streaming import _native

_MODULE = "accelerate.data_loader"
_FIX = (
    "Use `mds_streaming.huggingface.StreamingTrainer` in place of `Trainer`. With plain "
    "accelerate, use a `StreamingDataLoader`, and leave it out of `accelerator.prepare`"
)


def refuse_loss(job: Callable[[], _native.Job], start: Callable[[], _native.Start]) -> None:
    if _MODULE not in sys.modules:
        return
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__") == _MODULE and "self" in frame.f_locals:
            _check(frame.f_locals["self"], job(), start())


def _check(loader: Any, job: _native.Job, start: _native.Start) -> None:
    kind, (nodes, ranks_per_node, batch_size) = type(loader).__name__, job.shape()
    sharer = getattr(loader, "state", loader)
    if kind in ("DataLoaderDispatcher", "IterableDatasetShard") and sharer.num_processes > 1:
        if nodes * ranks_per_node > 1:
            raise RuntimeError(
                "accelerate would share out a StreamingDataset that gives each rank its own "
                f"samples already, so most of them would never be trained on. {_FIX}"
            )
        return
    # Trainer ends an epoch at `len`, which is upstream's, and leaves out the order's padding.
    listed, real = -(-job.as_of(start).samples_per_rank() // batch_size), job.batches(start, False)
    if kind == "DataLoaderDispatcher" and listed < real:
        raise RuntimeError(
            f"accelerate counts {listed} batches in an epoch that has {real}, so some samples "
            f"may never be trained on. {_FIX}"
        )

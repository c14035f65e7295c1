"""Checks batches that a CUDA graph reads, or JAX."""

import os
import time
from itertools import islice

import numpy as np
import torch

from gpu_checks import pipelines
from gpu_checks.compare import compare, first_batches
from gpu_checks.rig import rounds
from gpu_checks.task import NotMeasured, Task, require


def check_graphs(rig, seconds):
    """Each graph is captured while a new pass's threads allocate and upload, and then replayed."""
    rig.require_gpu()
    expected = list(islice(pipelines.rows(rig, None), 100))
    given = torch.zeros_like(expected[0]["tokens"], device=rig.device)
    taken = torch.zeros_like(given)
    captures = 0
    for _ in rounds(seconds, most=20):
        graph = torch.cuda.CUDAGraph()
        # So that the threads must ask the driver for memory.
        torch.cuda.empty_cache()
        with rig.side_stream():
            batches = pipelines.rows(rig, rig.device, prefetch=64)
            # Not `torch.cuda.graph`, whose preparations let the threads finish first.
            graph.capture_begin()
            taken.copy_(given)
            time.sleep(0.05)
            graph.capture_end()
        copies = []
        for batch in islice(batches, len(expected)):
            given.copy_(batch["tokens"])
            graph.replay()
            copies.append({"tokens": taken.clone()})
        batches.close()
        compare(rig, copies, expected, "graph's")
        captures += 1
    return f"{captures} captures, each replayed on {len(expected)} batches"


def check_jax(rig, seconds):
    """JAX reads each array in place, late, and on a stream that it doesn't name."""
    require("jax")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    if rig.is_gpu and jax.default_backend() != "gpu":
        raise NotMeasured("needs JAX's build for CUDA")

    @jax.jit
    def copy_late(tokens, square):
        square = jax.lax.fori_loop(0, 20, lambda _, product: product @ product, square)
        return tokens + square[0, 0].astype(tokens.dtype)

    side = 1024 if rig.is_gpu else 8
    zeros = np.zeros((side, side), np.float32)
    expected = first_batches(pipelines.rows(rig, None), seconds / 10)[:100]
    batches = pipelines.rows(rig, rig.device, tensors="dlpack" if rig.is_gpu else "numpy")
    copies = [
        copy_late(jax.dlpack.from_dlpack(batch["tokens"]), zeros)
        for batch in islice(batches, len(expected))
    ]
    compare(rig, [{"tokens": torch.from_numpy(np.array(it))} for it in copies], expected, "JAX")
    return f"{len(expected)} batches"


TASKS = [
    Task("bytes: CUDA graphs", check_graphs, 2, process="consumers"),
    Task("bytes: JAX", check_jax, 8, process="consumers"),
]

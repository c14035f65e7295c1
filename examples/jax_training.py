"""Trains a small language model in JAX on packed rows, on any number of processes, and resumes.

Usage: python jax_training.py DATA FOLDER STEPS, where DATA has the column `input_ids`.
"""

import json
import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mds_streaming import AllRanks, Pack, StreamingDataset

GLOBAL_BATCH, LENGTH, VOCABULARY, WIDTH = 4, 32, 256, 16
ARRAYS = ["input_ids", "labels", "loss_mask", "position_ids", "sequence_id"]

Arrays = dict[str, Any]


def first_weights() -> Arrays:
    rng = np.random.default_rng(0)
    shapes = {"tokens": VOCABULARY, "positions": LENGTH, "query": WIDTH}
    return {name: rng.normal(0, 0.3, (rows, WIDTH)).astype("f") for name, rows in shapes.items()}


def mean_loss(weights: Arrays, batch: Arrays) -> jax.Array:
    states = weights["tokens"][batch["input_ids"]] + weights["positions"][batch["position_ids"]]
    pieces = batch["sequence_id"]
    is_same_piece = pieces[:, None, :, None] == pieces[:, None, None, :]
    keys = states[:, :, None]
    seen = jax.nn.dot_product_attention(
        keys @ weights["query"], keys, keys, mask=is_same_piece, is_causal=True
    )
    odds = jax.nn.log_softmax((states + seen[:, :, 0]) @ weights["tokens"].T)
    losses = -jnp.take_along_axis(odds, batch["labels"].clip(0)[..., None], -1)[..., 0]
    return (losses * batch["loss_mask"]).sum() / batch["loss_mask"].sum()


@jax.jit
def train_step(weights: Arrays, batch: Arrays) -> tuple[Arrays, jax.Array]:
    loss, gradients = jax.value_and_grad(mean_loss)(weights, batch)
    return jax.tree.map(lambda own, gradient: own - 0.1 * gradient, weights, gradients), loss


def gather(own: Any) -> list[Any]:
    """Each process's object. JAX gathers only arrays of one shape, and JSON ignores spaces."""
    text = json.dumps(own).encode()
    longest = process_allgather(np.int32(len(text))).max()
    texts = process_allgather(np.frombuffer(text.ljust(longest), np.uint8))
    return [json.loads(row.tobytes()) for row in texts]


def train(data: str, folder: Path, steps: int) -> None:
    rank, ranks = jax.process_index(), jax.process_count()
    place = {"rank": rank, "world_size": ranks, "ranks_per_node": 1}
    dataset = StreamingDataset(local=data, shuffle=True, batch_size=GLOBAL_BATCH // ranks, **place)
    batches = dataset.batches(pack=Pack(LENGTH, layout="shifted"), steps=steps)
    state, weights, path = AllRanks(batches, group=gather), first_weights(), folder / "run.npz"
    if path.exists():
        weights = dict(np.load(path))
        state.load_state_dict(json.loads(weights.pop("data").item()))

    mesh = Mesh(jax.devices(), "data")
    by_rows, whole = (
        NamedSharding(mesh, PartitionSpec("data")),
        NamedSharding(mesh, PartitionSpec()),
    )
    weights = jax.make_array_from_process_local_data(whole, weights)
    for batch in batches:
        rows = jax.make_array_from_process_local_data(by_rows, {it: batch[it] for it in ARRAYS})
        weights, loss = train_step(weights, rows)
        if rank == 0:
            print(f"loss {float(loss):.6f}")

    saved = json.dumps(state.state_dict())
    if rank == 0:
        np.savez(path, data=saved, **jax.device_get(weights))


if __name__ == "__main__":
    jax.distributed.initialize()
    train(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))

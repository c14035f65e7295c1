"""Checks and measures uploads on a real GPU. It needs only the wheel and torch.

It checks native batches, transforms, the workers' ring, a CUDA graph's capture, and that the
memory is torch's own; images if Pillow
is installed, and JAX if that is. It exits with 1 if any byte is wrong. With `--device cpu`, only
the checks that need no GPU run.
"""

import argparse
import gc
import io
import os
import tempfile
import time
from importlib.util import find_spec
from itertools import islice

import numpy as np
import torch
from torch.utils.data import DataLoader

from mds_streaming import MDSWriter, Pack, Pad, StreamingDataLoader, StreamingDataset
from mds_streaming.transforms import Decode, Normalize, RandomResizedCrop

LENGTH, BATCH, STEP_SECONDS = 2048, 32, 0.010


def write(folder):
    draws = np.random.default_rng(0)
    columns = {"tokens": "ndarray:int32", "ragged": "ndarray:uint16"}
    with MDSWriter(out=folder, columns=columns) as writer:
        for _ in range(options.samples):
            tokens = draws.integers(0, 1 << 31, LENGTH, np.int32)
            writer.write({"tokens": tokens, "ragged": tokens[: draws.integers(1, 99)].astype("u2")})


def write_images(folder):
    from PIL import Image

    draws = np.random.default_rng(0)
    with MDSWriter(out=folder, columns={"image": "bytes"}) as writer:
        for _ in range(64):
            file = io.BytesIO()
            Image.fromarray(draws.integers(0, 256, (96, 128, 3), np.uint8)).save(file, "JPEG")
            writer.write({"image": file.getvalue()})


def open_dataset(folder, **more):
    return StreamingDataset(local=folder, shuffle=True, **{"batch_size": BATCH, **more})


def collate(samples):
    tokens = torch.from_numpy(np.stack([sample["tokens"] for sample in samples]))
    return {"tokens": tokens, "is_odd": tokens % 2 == 1, "half": tokens[:, :9].bfloat16()}


def through_workers(folder, size=BATCH, **more):
    dataset = open_dataset(folder, batch_size=size, columns=["tokens"])
    return StreamingDataLoader(dataset, size, num_workers=4, collate_fn=collate, **more)


def wrong_batches_of_workers(folder, seconds, **more):
    copies = []
    for batch in islice(through_workers(folder, **more), 400):
        tensors = {name: tensor.to(device, non_blocking=True) for name, tensor in batch.items()}
        busy(seconds)
        copies.append({name: tensor.clone() for name, tensor in tensors.items()})
    return count_wrong(copies, islice(through_workers(folder), 400))


def count_wrong(copies, expected):
    synchronize()
    pairs = zip(copies, expected, strict=True)
    return sum(any(not torch.equal(got[k].cpu(), want[k]) for k in want) for got, want in pairs)


def synchronize():
    if is_gpu:
        torch.cuda.synchronize(device)


def busy(seconds):
    """Queues about that much work on the current stream."""
    if is_gpu and seconds:
        torch.cuda._sleep(int(seconds * cycles_per_second))


def wrong_batches(folder, seconds, tensors, is_kept):
    """The consumer never waits for the GPU, and reads each batch after `seconds` of other work."""
    shaped = {"pad": {"ragged": Pad()}, "dtypes": {"ragged": "int64"}}
    steps = 400 if seconds else None
    batches = islice(open_dataset(folder).batches(device=device, tensors=tensors, **shaped), steps)
    copies = []
    for batch in list(batches) if is_kept else batches:
        arrays = batch
        if tensors == "dlpack":
            arrays = {name: torch.from_dlpack(array) for name, array in batch.items()}
        busy(seconds)
        copies.append({name: array.clone() for name, array in arrays.items()})
    return count_wrong(
        copies, islice(open_dataset(folder).batches(tensors="torch", **shaped), steps)
    )


def wrong_transformed_batches(folder, seconds, **steps):
    """Steps write their results straight into the pinned buffers."""

    def batches(**more):
        count = min(200, options.samples // BATCH)
        return open_dataset(folder).batches(tensors="torch", steps=count, **steps, **more)

    copies = []
    for batch in batches(device=device):
        busy(seconds)
        copies.append({name: tensor.clone() for name, tensor in batch.items()})
    return count_wrong(copies, batches())


def tokens_of(folder, **more):
    return islice(open_dataset(folder, columns=["tokens"]).batches(**more), 400)


def wrong_batches_in_graphs(folder):
    """Graphs are captured while the gathering threads allocate and upload, and then replayed."""
    given = torch.zeros((BATCH, LENGTH), dtype=torch.int32, device=device)
    taken = torch.zeros_like(given)
    copies = []
    for step, batch in enumerate(tokens_of(folder, device=device, drop_last=True, prefetch=64)):
        if step % 50 == 0:
            graph = torch.cuda.CUDAGraph()
            # Not `torch.cuda.graph`, whose collecting of garbage lets the threads finish first.
            with torch.cuda.stream(torch.cuda.Stream(device)):
                graph.capture_begin()
                taken.copy_(given)
                time.sleep(0.05)
                graph.capture_end()
        given.copy_(batch["tokens"])
        graph.replay()
        copies.append({"tokens": taken.clone()})
    return count_wrong(copies, tokens_of(folder, tensors="torch", drop_last=True))


def check_torchs_memory(name, open_batches):
    """Batches are uploaded straight into torch's memory, even if torch has cached all of it."""

    def allocations():
        return torch.cuda.memory_stats(device)["allocation.all.allocated"]

    gc.collect()
    synchronize()
    torch.cuda.empty_cache()
    # Freed at once, but it stays in torch's cache.
    torch.empty(torch.cuda.mem_get_info(device)[0] - (64 << 20), dtype=torch.uint8, device=device)
    bytes_before, count_before = torch.cuda.memory_allocated(device), allocations()
    batches = list(open_batches())
    tensors = [tensor for batch in batches for tensor in batch.values()]
    if torch.cuda.memory_allocated(device) - bytes_before < sum(own.nbytes for own in tensors):
        raise SystemExit(f"The memory of {name} is not torch's")
    if allocations() - count_before != len(tensors):
        raise SystemExit(f"A tensor of {name} takes more than one allocation")
    del batches, tensors

    # These are dropped while their uploads are under way.
    for _ in range(20):
        next(iter(open_batches()))
    gc.collect()
    time.sleep(1)
    if (kept := torch.cuda.memory_allocated(device) - bytes_before) > 0:
        raise SystemExit(f"Abandoned passes of {name} keep {kept} bytes")
    print(f"Right: the memory of {name}")


def wrong_batches_in_jax(folder):
    """JAX reads each array in place, late, and on a stream that it doesn't name."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    @jax.jit
    def copy_late(tokens, square):
        square = jax.lax.fori_loop(0, 20, lambda _, product: product @ product, square)
        return tokens + square[0, 0].astype(tokens.dtype)

    zeros = np.zeros((1024, 1024), np.float32)
    batches = tokens_of(folder, device=device, tensors="dlpack")
    copies = [copy_late(jax.dlpack.from_dlpack(batch["tokens"]), zeros) for batch in batches]
    copies = [{"tokens": torch.from_numpy(np.array(copy))} for copy in copies]
    return count_wrong(copies, tokens_of(folder, tensors="torch"))


def report(path, wrong):
    if wrong:
        raise SystemExit(f"{wrong} batches are wrong: {path}")
    print(f"Right: {path}")


def check_other_paths(folder):
    packing = {"pack": Pack(512, "ragged")}
    for seconds in [0, 0.003]:
        report(f"packing, {seconds=}", wrong_transformed_batches(folder, seconds, **packing))
    if find_spec("PIL"):
        write_images(f"{folder}/images")
        augment = [Decode(), RandomResizedCrop(224), Normalize(0.5, 0.25)]
        steps = {"transforms": {"image": augment}, "dtypes": {"image": "bfloat16"}}
        for seconds in [0, 0.003]:
            wrong = wrong_transformed_batches(f"{folder}/images", seconds, **steps)
            report(f"images, {seconds=}", wrong)
    else:
        print("Not checked: images, which need Pillow")
    if is_gpu:
        report("CUDA graphs", wrong_batches_in_graphs(folder))
        dataset = open_dataset(folder, columns=["tokens"])
        check_torchs_memory("native batches", lambda: dataset.batches(device=device))
        check_torchs_memory("workers' batches", lambda: through_workers(folder, device=device))
    if is_gpu and find_spec("jax"):
        report("JAX", wrong_batches_in_jax(folder))
    else:
        print("Not checked: JAX, which needs that package and a GPU")


def check(folder):
    check_other_paths(folder)
    kinds = ["torch", "dlpack"] if is_gpu else ["torch"]
    streams = [None, torch.cuda.Stream(device)] if is_gpu else [None]
    for tensors, stream in ((kind, stream) for kind in kinds for stream in streams):
        for seconds, is_kept in [(0, False), (0, True), (0.003, False)]:
            with torch.cuda.stream(stream):
                wrong = wrong_batches(folder, seconds, tensors, is_kept)
            if wrong:
                case = f"{tensors=}, {stream=}, {seconds=}, {is_kept=}"
                raise SystemExit(f"{wrong} batches are wrong with {case}")
    for more in [{"device": device}, {"pin_memory": is_gpu}]:
        for seconds in [0, 0.003]:
            if wrong := wrong_batches_of_workers(folder, seconds, **more):
                raise SystemExit(
                    f"{wrong} of the workers' batches are wrong with {more}, {seconds=}"
                )
    print("Every byte of every batch is right, under fast and slow consumers.")


def gigabytes_per_second(batches):
    start, total = time.perf_counter(), 0
    for tokens in batches:
        total += tokens.nbytes
    synchronize()
    return total / (time.perf_counter() - start) / 1e9


def seconds_for_steps(batches):
    """200 steps, each of which ends in a wait, as a trainer's does when it logs its loss."""
    batches = iter(batches)
    next(batches)
    synchronize()
    start = time.perf_counter()
    for tokens in islice(batches, 200):
        busy(STEP_SECONDS)
        tokens[0, 0].item()
    return time.perf_counter() - start


def measure(folder, size):
    def tokens(**more):
        dataset = open_dataset(folder, batch_size=size, columns=["tokens"])
        return (batch["tokens"] for batch in dataset.batches(**more))

    def loader():
        dataset = open_dataset(folder, batch_size=size, columns=["tokens"])
        batches = DataLoader(dataset, size, num_workers=4, pin_memory=True)
        return (batch["tokens"].to(device, non_blocking=True) for batch in batches)

    def workers():
        return (batch["tokens"] for batch in through_workers(folder, size, device=device))

    pinned = torch.zeros((size, LENGTH), dtype=torch.int32).pin_memory()
    there, count = pinned.to(device), options.samples // size
    rates = {
        "gathering alone": gigabytes_per_second(tokens()),
        "a bare pinned copy": gigabytes_per_second(there.copy_(pinned, True) for _ in range(count)),
        "DataLoader, 4 workers": gigabytes_per_second(loader()),
        "our 4 workers": gigabytes_per_second(workers()),
        "batches(device=...)": gigabytes_per_second(tokens(device=device)),
    }
    ceiling = min(rates["gathering alone"], rates["a bare pinned copy"])
    print(f"\nBatches of {size}, on {torch.cuda.get_device_name(device)}")
    for name, rate in rates.items():
        print(f"{name:24}{rate:7.2f} GB/s {rate / ceiling:7.0%} of the lower of the first two")
    unfed = seconds_for_steps(there for _ in range(201))
    for name, source in [
        ("DataLoader", loader()),
        ("our workers", workers()),
        ("batches", tokens(device=device)),
    ]:
        print(
            f"{name:24}{seconds_for_steps(source) / unfed - 1:7.2%} of a 10 ms step spent waiting"
        )


# Where a DataLoader's workers are spawned, each of them imports this file.
if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--samples", type=int, default=100_000)
    options = parser.parse_args()
    device = torch.device(options.device)
    is_gpu = device.type == "cuda"
    with tempfile.TemporaryDirectory() as folder:
        if is_gpu:
            torch.cuda.set_device(device)
            for _ in range(2):
                start = time.perf_counter()
                torch.cuda._sleep(10**8)
                synchronize()
                cycles_per_second = 10**8 / (time.perf_counter() - start)
        write(folder)
        check(folder)
        for size in [BATCH, 256] if is_gpu else []:
            measure(folder, size)

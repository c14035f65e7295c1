"""Each way to make batches. Each takes the rig and a device, or `None` for the host."""

import json
import random
from functools import partial
from itertools import islice

import numpy as np
import torch

from gpu_checks import data
from gpu_checks.compare import is_on_host
from mds_streaming import Bucket, Mixture, Pack, Pad, Stream, StreamingDataLoader, StreamingDataset
from mds_streaming.transforms import Decode, Normalize, RandomHorizontalFlip, RandomResizedCrop

BATCH, WORKERS, ENDLESS = 32, 2, 10**9


def open_dataset(folder, batch_size=BATCH, **options):
    return StreamingDataset(local=folder, batch_size=batch_size, shuffle=True, **options)


def _batches(dataset, device, **options):
    return dataset.batches(device=device, **{"tensors": "torch", "steps": ENDLESS, **options})


def rows(rig, device, **options):
    return _batches(open_dataset(data.rows(rig)), device, **options)


def padded(rig, device, **options):
    """Batches vary in size, so the buffers grow. `name` is a list."""
    shape = {"pad": {"input_ids": Pad()}, "dtypes": {"input_ids": "int64"}}
    return _batches(open_dataset(data.documents(rig)), device, **shape, **options)


def flat(rig, device):
    return _batches(open_dataset(data.documents(rig)), device, flat=["input_ids"])


def packed(rig, device, **options):
    return _batches(open_dataset(data.documents(rig), 8), device, pack=Pack(1024, **options))


def bucketed(rig, device):
    return padded(rig, device, bucket=Bucket(8), where="weight > 0.25")


def _mixture(rig):
    streams = [Stream(local=data.documents(rig)), Stream(local=data.other_documents(rig))]
    mixture = Mixture({0: [3, 1], "10 steps": [1, 3]})
    return StreamingDataset(streams=streams, mixture=mixture, batch_size=8, shuffle=True)


def mixed(rig, device, state=None, **options):
    dataset = _mixture(rig)
    if state:
        dataset.load_state_dict(state)
    return _batches(dataset, device, pack=Pack(1024, layout="transformers"), **options)


def resuming(open_batches, rig, device):
    """Stops twice, with uploads under way, and goes on from a stored state."""
    state = None
    for steps in [7, 9, None]:
        batches = open_batches(rig, device, state=state)
        yield from islice(batches, steps)
        state = json.loads(json.dumps(batches.state_dict()))


def _crop(ids):
    """Draws from the global generator, which workers seed for each sample."""
    return ids[random.randrange(len(ids)) :]


def functions_on_workers(rig, device):
    return padded(rig, device, transforms={"input_ids": _crop}, workers=WORKERS)


def images(rig, device):
    augment = [Decode(), RandomResizedCrop(224), RandomHorizontalFlip(), Normalize(0.5, 0.25)]
    dataset = open_dataset(data.photos(rig), 8 if rig.is_gpu else 2)
    return _batches(dataset, device, transforms={"image": augment}, dtypes={"image": "bfloat16"})


def collate(samples):
    tokens = torch.from_numpy(np.stack([sample["tokens"] for sample in samples]))
    return {"tokens": tokens, "is_odd": tokens % 2 == 1, "half": tokens[:, :9].bfloat16()}


def collated(rig, device):
    return _batches(open_dataset(data.rows(rig)), device, collate_fn=collate, tensors=None)


def loader(rig, device, state=None, folder=None, batch_size=BATCH, **options):
    dataset = open_dataset(folder or data.rows(rig), batch_size)
    options = {"num_workers": WORKERS, "collate_fn": collate, "device": device, **options}
    made = StreamingDataLoader(dataset, batch_size, **options)
    if state:
        made.load_state_dict(state)
    return made


def pinning_loader(rig, device):
    for batch in loader(rig, None, pin_memory=bool(device) and rig.is_gpu):
        yield {
            name: tensor.to(device or "cpu", non_blocking=True) for name, tensor in batch.items()
        }


def lent(rig, device, open_batches=padded):
    """Arrays from our own pool, which torch takes by DLPack."""
    rig.require_gpu()
    for batch in open_batches(rig, device, tensors="dlpack"):
        yield {
            name: value if is_on_host(value) else torch.from_dlpack(value)
            for name, value in batch.items()
        }


packed_for_transformers = partial(packed, layout="transformers")
packed_and_shifted = partial(packed, layout="shifted", method="best_fit", multiple_of=4)

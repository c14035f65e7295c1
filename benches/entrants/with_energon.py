"""Megatron-Energon, on indexed tar files, with worker processes. JSON Lines is no faster."""

import numpy as np
from megatron.energon import (
    Cooker,
    Sample,
    TaskEncoder,
    WorkerConfig,
    basic_sample_keys,
    edataclass,
    get_loader,
    get_train_dataset,
    stateless,
)

from entrants import CORES, IMAGES, PADDED_ROWS, READY_ROWS, parts


@edataclass
class Record(Sample):
    data: bytes


@stateless
def cook(sample):
    return Record(**basic_sample_keys(sample), data=sample["bin"])


def collated(folder, batch_size, collate):
    class Encoder(TaskEncoder):
        cookers = (Cooker(cook),)
        decoder = None

        @stateless
        def batch(self, samples):
            return collate([sample.data for sample in samples])

    dataset = get_train_dataset(
        folder,
        worker_config=WorkerConfig(rank=0, world_size=1, num_workers=CORES),
        batch_size=batch_size,
        shuffle_buffer_size=100,
        max_samples_per_sequence=100,
        task_encoder=Encoder(),
    )
    return iter(get_loader(dataset, watchdog_timeout_seconds=None))


def ready_tokens(folder):
    def collate(records):
        return {"tokens": np.frombuffer(b"".join(records), np.int32).reshape(len(records), -1)}

    return (batch["tokens"].long() for batch in collated(folder, READY_ROWS, collate))


def packed_text(folder, vocabulary):
    """Its packing stage leaves both choosing and joining to its user, so it has no packer."""
    batches = collated(folder, 64, lambda texts: {"ids": parts.encode(vocabulary, texts)[0]})
    runs = (np.asarray(batch["ids"]) for batch in batches)
    return (batch["input_ids"] for batch in parts.packed(runs, vocabulary))


def padded_text(folder, vocabulary):
    batches = collated(folder, PADDED_ROWS, lambda texts: parts.padded(vocabulary, texts))
    return (batch["input_ids"] for batch in batches)


def images(folder):
    batches = collated(folder, IMAGES, lambda files: {"images": parts.augmented(files)})
    return (batch["images"] for batch in batches)

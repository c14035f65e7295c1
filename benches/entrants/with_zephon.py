"""Zephon, on litdata's chunks, which it reads at least as fast as MDS."""

from functools import partial

import numpy as np
from zephon import Dataset, Pipeline, StaticMixtureWorkSource
from zephon.ops import CountingAccumulator

from entrants import CORES, IMAGES, LENGTH, PACKED_ROWS, PADDED_ROWS, READY_ROWS, parts

#: For tokens, its threads and its queues cost more than they bring.
INLINE = {"runner": "inline", "prefetch_batches": 0, "default_stage_prefetch": 0}


def samples(folder):
    datasets = [Dataset.from_path("all", f"{folder}/samples")]
    work = StaticMixtureWorkSource(
        datasets, {"all": 1.0}, 1024, shuffle_within_shard=True, stop_after_passes=None
    )
    return Pipeline(work).fetch(parallelism=1).options(auto_validation="off", shutdown_mode="hard")


def in_groups(pipeline, size, process, parallelism=1):
    return pipeline.add_op(
        process.__name__,
        process_many=process,
        preserves_cursor_order=True,
        accumulator=lambda **_: CountingAccumulator(size),
        parallelism=parallelism,
    )


def column(records, name):
    return [record.payload[name] for record in records]


def ready_tokens(folder):
    for batch in samples(folder).batch(READY_ROWS).options(**INLINE):
        yield np.array(column(batch.records, "tokens"), np.int64)


def packed_text(folder, vocabulary):
    """Its own `tokenize` is made for `transformers`, so gigatoken is an operator of ours."""

    def tokenize(records):
        documents = parts.encode_each(vocabulary, column(records, "text"), is_parallel=True)
        for record, ids in zip(records, documents, strict=True):
            record.payload = {"input_ids": ids}
        return records

    rows = in_groups(samples(folder), 64, tokenize).pack_flat(LENGTH, algorithm="wrap")
    for batch in rows.batch(PACKED_ROWS).options(**INLINE):
        names = ["input_ids", "positions"]
        arrays = {name: np.array(column(batch.records, name), np.int64) for name in names}
        yield arrays["input_ids"]


def collated(folder, batch_size, name, collate, parallelism, **options):
    """A batch has only records, so the first of them carries the arrays."""

    def transform(records):
        arrays = collate(column(records, name))
        for record in records:
            record.payload = {}
        records[0].payload = {"arrays": arrays}
        return records

    batches = in_groups(samples(folder), batch_size, transform, parallelism).batch(batch_size)
    return (batch.records[0].payload["arrays"] for batch in batches.options(**options))


def padded_text(folder, vocabulary):
    batches = collated(folder, PADDED_ROWS, "text", partial(parts.padded, vocabulary), 1, **INLINE)
    return (batch["input_ids"] for batch in batches)


def images(folder):
    return collated(folder, IMAGES, "image", parts.augmented, CORES, runner="threads")

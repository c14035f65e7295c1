"""How a `StreamingDataLoader` runs a subclass's overrides and a collator.

A `maker` turns a worker's samples into batches, each with its progress. A `pool` asks its workers
in turn: the `processes`, which send each batch as a `parcel` through a `ring` of shared memory, or
the `threads`.
"""

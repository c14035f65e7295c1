"""The options of `StreamingDataset.batches`, which a loader and a trainer take too."""

from typing import Any

from mds_streaming.dataset.streaming_dataset import StreamingDataset

#: Each option's default. The signature of `batches` is the one list of them.
DEFAULTS: dict[str, Any] = dict(StreamingDataset.batches.__kwdefaults__ or {})

#: A loader acts on these with any kind of workers. Any other option makes it use the pipeline.
OF_ANY_LOADER = [
    "collate_fn",
    "device",
    "drop_last",
    "multiprocessing_context",
    "timeout",
    "worker_init_fn",
    "worker_mode",
]
OF_THE_PIPELINE = [name for name in DEFAULTS if name not in OF_ANY_LOADER]


def take(arguments: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """Takes these out of another class's arguments, and gives those that are set."""
    given = {name: arguments.pop(name, None) for name in names}
    return {name: value for name, value in given.items() if value is not None}

"""What the ready-made data sets have in common."""

from typing import Any

from mds_streaming.dataset.streaming_dataset import StreamingDataset


class PresetDataset(StreamingDataset):
    """Has the older defaults of upstream's ready-made classes, since the order follows them."""

    def __init__(self, **kwargs: Any) -> None:
        older = {"partition_algo": "orig", "shuffle_algo": "py1s", "shuffle_block_size": 1 << 18}
        options: dict[str, Any] = older | kwargs
        super().__init__(**options)

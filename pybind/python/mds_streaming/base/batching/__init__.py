"""Upstream's `streaming.base.batching`."""

from mds_streaming.base.batching.device_per_stream import generate_work_device_per_stream_batching
from mds_streaming.base.batching.per_stream import generate_work_per_stream_batching
from mds_streaming.base.batching.random import generate_work_random_batching
from mds_streaming.base.batching.stratified import generate_work_stratified_batching
from mds_streaming.dataset.order import generate_work
from mds_streaming.dataset.order_settings import batching_methods
from mds_streaming.dataset.world import World

__all__ = [
    "World",
    "batching_methods",
    "generate_work",
    "generate_work_device_per_stream_batching",
    "generate_work_per_stream_batching",
    "generate_work_random_batching",
    "generate_work_stratified_batching",
]

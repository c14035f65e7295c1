"""Upstream's `streaming.base.batching`."""

from mds_streaming.base.batching.device_per_stream import generate_work_device_per_stream_batching
from mds_streaming.base.batching.per_stream import generate_work_per_stream_batching
from mds_streaming.base.batching.random import generate_work_random_batching
from mds_streaming.base.batching.stratified import generate_work_stratified_batching
from mds_streaming.order import batching_methods, generate_work
from mds_streaming.world import World

__all__ = [
    "World",
    "batching_methods",
    "generate_work",
    "generate_work_device_per_stream_batching",
    "generate_work_per_stream_batching",
    "generate_work_random_batching",
    "generate_work_stratified_batching",
]

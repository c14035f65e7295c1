"""Upstream's `streaming.base.batching.per_stream`."""

from mds_streaming.dataset.order import BUILT_IN_BATCHING

__all__ = ["generate_work_per_stream_batching"]

generate_work_per_stream_batching = BUILT_IN_BATCHING["per_stream"]

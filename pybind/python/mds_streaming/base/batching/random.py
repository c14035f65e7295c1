"""Upstream's `streaming.base.batching.random`."""

from mds_streaming.dataset.order import BUILT_IN_BATCHING

__all__ = ["generate_work_random_batching"]

generate_work_random_batching = BUILT_IN_BATCHING["random"]

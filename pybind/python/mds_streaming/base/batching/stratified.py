"""Upstream's `streaming.base.batching.stratified`."""

from mds_streaming.dataset.order import BUILT_IN_BATCHING

__all__ = ["generate_work_stratified_batching"]

generate_work_stratified_batching = BUILT_IN_BATCHING["stratified"]

"""What a packed run will take from each stream, before it starts."""

import json
from collections.abc import Mapping
from typing import Any

from mds_streaming import _native
from mds_streaming.dataset import hooks
from mds_streaming.dataset.batches import describe_batches
from mds_streaming.dataset.core import DatasetCore


class Plan(dict[str, Any]):
    """A dictionary of plain numbers, with each stream's under `streams`. It prints as tables."""

    text = ""

    def __repr__(self) -> str:
        return self.text


def plan_of(dataset: DatasetCore, given: Mapping[str, Any], exact: bool) -> Plan:
    if hooks.has_own_order(dataset):
        raise TypeError(f"{type(dataset).__name__} makes its own order, which can't be planned")
    run = dataset._native, dataset._job(), dataset._rank.shared()
    figures, text = _native.token_plan(*run, describe_batches(dataset, given), bool(exact))
    plan = Plan(json.loads(figures))
    plan["streams"] = {stream.pop("name"): stream for stream in plan["streams"]}
    plan.text = text
    return plan

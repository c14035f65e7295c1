"""States of which each rank has a part: its lanes, or its workers' places."""

import json
import operator
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from mds_streaming import _native
from mds_streaming.dataset.rank import process_group

#: One rank's state, or the list of all ranks'.
States = Mapping[str, Any] | Sequence[Mapping[str, Any]]

#: Where a `StreamingDataLoader` keeps its workers' places.
WORKERS = "mds_workers"

CHECKPOINT_KEYS = [
    "epoch",
    "fingerprint",
    "initial_physical_nodes",
    "lanes",
    "mixture",
    "num_canonical_nodes",
    "sample_in_epoch",
    "shuffle_seed",
    "skipped_samples",
    "step",
    "steps_to_skip",
]


def as_json(state: Mapping[str, Any], keys: Sequence[str]) -> str:
    # Subclasses add keys of their own, and a trainer may hand numbers back as numpy's or torch's.
    return json.dumps({key: state[key] for key in keys if key in state}, default=operator.index)


def as_one(states: States) -> Mapping[str, Any]:
    """A state with the parts of all. A subclass's own keys are the first rank's."""
    if not isinstance(states, list | tuple):
        return states  # type: ignore[return-value]
    if any(WORKERS in state for state in states):
        slowest = min(states, key=lambda state: (state["epoch"], state["sample_in_epoch"]))
        entries = [entry for state in states for entry in state.get(WORKERS, [])]
        return {**states[0], **json.loads(as_json(slowest, CHECKPOINT_KEYS)), WORKERS: entries}
    merged = _native.merge_states([as_json(state, CHECKPOINT_KEYS) for state in states])
    return {**states[0], **json.loads(merged)}


def gathered(own: dict[str, Any]) -> dict[str, Any]:
    """The state of the whole job. Every rank of the process group must call this."""
    group = process_group()
    if group is None:
        return own
    states: list[Any] = [None] * group[1]
    sys.modules["torch.distributed"].all_gather_object(states, own)
    return dict(as_one(states))

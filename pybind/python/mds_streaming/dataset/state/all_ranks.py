"""States of which each rank has a part: its lanes, or its workers' places."""

import json
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from mds_streaming import _native
from mds_streaming.dataset.rank import process_group

#: One rank's state, or the list of all ranks'.
States = Mapping[str, Any] | Sequence[Mapping[str, Any]]

#: A process group, or a function that takes this rank's object and gives those of all ranks.
Group = Callable[[Any], Sequence[Any]] | Any

#: Where a `StreamingDataLoader` keeps its workers' places.
WORKERS = "mds_workers"

#: The keys that Rust reads. The last four are those of format 2.
_KEYS = [
    *["epoch", "sample_in_epoch", "num_canonical_nodes", "shuffle_seed", "initial_physical_nodes"],
    *["fingerprint", "step", "mds_state"],
    *["lanes", "mixture", "skipped_samples", "steps_to_skip"],
]


class _Source(Protocol):
    def state_dict(self, all_ranks: bool = ..., group: Group = ...) -> dict[str, Any] | None: ...

    def load_state_dict(self, state: States, /) -> None: ...


class AllRanks:
    """The state of all ranks, as a `Stateful` for `torch.distributed.checkpoint`.

    Its keys are the same at every moment, and a resume on any cluster starts at once. Every rank of
    the group must save and load it.

    Args:
        source: What `batches` gave, or a `StreamingDataLoader`.
        group: A process group with a rank for each part of the data; without it, all ranks. Or a
            function that takes this rank's object, and gives the list of all ranks' objects.
    """

    def __init__(self, source: _Source, group: Group = None) -> None:
        if hasattr(source, "batches") or not hasattr(source, "load_state_dict"):
            raise TypeError(
                "`AllRanks` takes what `batches` gave, or a StreamingDataLoader, and not a "
                f"{type(source).__name__}"
            )
        self._source = source
        self._group = group

    def state_dict(self) -> dict[str, Any]:
        """Upstream's five keys, `step`, and the string `mds_state`."""
        gathered = self._source.state_dict(all_ranks=True, group=self._group)
        if gathered is None:
            raise TypeError("`AllRanks` needs a loader over a StreamingDataset")
        others = _without_our_keys(gathered)
        state = {name: own for name, own in with_fixed_keys(gathered).items() if name not in others}
        return state | {"mds_state": f"{state['mds_state']}\n{_as_text(others)}"}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the source go on from there."""
        self._source.load_state_dict(_unfolded(state))


def _as_text(others: dict[str, Any]) -> str:
    """A subclass's own keys and the workers' places. A pickle would run code when it is loaded."""
    text = json.dumps(others, default=repr)
    if json.loads(text) != others:
        raise TypeError(
            f"`AllRanks` keeps {list(others)} as JSON, which would change them: let `held_state` "
            "and `state_dict` give only lists, numbers, text, and dictionaries with text for keys"
        )
    return text


def _unfolded(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """With the keys that `AllRanks` has put into its string."""
    ours, _, others = str(state.get("mds_state")).partition("\n")
    return {**state, "mds_state": ours, **json.loads(others)} if others else state


def _without_our_keys(state: Mapping[str, Any]) -> dict[str, Any]:
    return {name: own for name, own in state.items() if name not in _KEYS}


def as_json(state: Mapping[str, Any], keys: Sequence[str] = _KEYS) -> str:
    # Subclasses add keys of their own, and a trainer may hand numbers back as numpy's or torch's.
    return json.dumps({key: state[key] for key in keys if key in state}, default=operator.index)


def with_fixed_keys(state: Mapping[str, Any]) -> dict[str, Any]:
    """The same position, with the keys that a run with lanes has at every moment."""
    ours: dict[str, Any] = json.loads(_native.with_fixed_keys(as_json(state)))
    return ours | _without_our_keys(state)


def as_one(states: States) -> Mapping[str, Any]:
    """A state with the parts of all. A subclass's own keys are the first rank's."""
    if not isinstance(states, list | tuple):
        return _unfolded(states)  # type: ignore[arg-type]
    states = [_unfolded(state) for state in states]
    if any(WORKERS in state for state in states):
        slowest = min(states, key=lambda state: (state["epoch"], state["sample_in_epoch"]))
        entries = [entry for state in states for entry in state.get(WORKERS, [])]
        ours: dict[str, Any] = json.loads(as_json(slowest))
        return ours | _without_our_keys(states[0]) | {WORKERS: entries}
    merged: dict[str, Any] = json.loads(_native.merge_states(list(map(as_json, states))))
    return merged | _without_our_keys(states[0])


def gathered(own: dict[str, Any], group: Group, ranks: int) -> dict[str, Any]:
    """The state of all these ranks. Every rank of the group must call this."""
    states: list[Any] = [own]
    if callable(group):
        states = list(group(own))
    elif process_group():
        distributed = sys.modules["torch.distributed"]
        states = [None] * distributed.get_world_size(group)
        distributed.all_gather_object(states, own, group)
    state = dict(as_one(states))
    of_workers = {entry["rank"] for entry in state.get(WORKERS, []) if entry["is_needed"]}
    lacks_workers = of_workers and None not in of_workers and len(states) < ranks
    if lacks_workers or _native.lacks_lanes(as_json(state)):
        raise ValueError(
            f"{ranks} ranks share the data, but the states of {len(states)} were gathered. Start a "
            "process group, or pass as `group` the data-parallel one, or a function that gathers"
        )
    return state

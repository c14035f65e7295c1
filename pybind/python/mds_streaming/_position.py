"""The side of a data set that knows its order, its epoch and its checkpoints."""

import json
import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from mds_streaming._accelerate import refuse_loss
from mds_streaming._cursor import TAG
from mds_streaming._native import Dataset, Job, OrderSettings
from mds_streaming._rank import Rank

_ORDER_ATTRIBUTES = [
    "batch_size",
    "batching_method",
    "partition_algo",
    "replication",
    "sampling_granularity",
    "sampling_method",
    "shuffle",
    "shuffle_algo",
    "shuffle_seed",
]
_STATE_KEYS = [
    "epoch",
    "fingerprint",
    "initial_physical_nodes",
    "num_canonical_nodes",
    "sample_in_epoch",
    "shuffle_seed",
]

_DERIVED_ATTRIBUTES = ["num_canonical_nodes", "shuffle_block_size"]


class _Derived:
    """A setting that, if it was left open, reads as its default once the order has begun."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, dataset: "Position", value: int | None) -> None:
        vars(dataset)[self._name] = value

    def __get__(self, dataset: "Position | None", owner: type) -> int | None:
        given: int | None = None if dataset is None else vars(dataset).get(self._name)
        if given or dataset is None or not vars(dataset).get("_has_begun"):
            return given
        shape = dataset._job().shuffle_shape(dataset._rank.shared().base())
        return shape[_DERIVED_ATTRIBUTES.index(self._name)]


class Position:
    """A base of `StreamingDataset`, which sets these attributes."""

    _native: Dataset
    _rank: Rank
    _evaluation: bool
    _may_hold_samples: Callable[[], bool]
    initial_physical_nodes: int | None
    num_canonical_nodes = _Derived()
    shuffle_block_size = _Derived()

    @property
    def next_epoch(self) -> int:
        """The epoch that the next iteration reads."""
        return self._rank.shared().next().epoch

    @next_epoch.setter
    def next_epoch(self, epoch: int) -> None:
        Position.set_epoch(self, epoch)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next iteration read this epoch, in workers that are already running too.

        Without calls to this, epochs count up from 0. A loaded state that hasn't been used yet
        still applies, unless it has no whole batch left and `epoch` is the one after its own.
        """
        if epoch < 0:
            raise ValueError(f"`epoch` must be non-negative, but is {epoch}")
        self._refuse_loss()
        notice = self._rank.own().set_epoch(self._job(), epoch)
        if notice:
            warnings.warn(notice, stacklevel=2)

    def state_dict(
        self, num_samples: int | None = None, from_beginning: bool | None = None
    ) -> dict[str, Any]:
        """The position after `num_samples`, which upstream can load too.

        With no arguments, as torchdata calls it, it gives this process's place in its own pass.

        Args:
            num_samples: What all ranks together have consumed, with replicas counted once.
            from_beginning: Whether that counts from the epoch's start, or from where it resumed.
        """
        if num_samples is None and from_beginning is None:
            if self._may_hold_samples() and type(self).state_dict is Position.state_dict:
                raise TypeError(
                    f"{type(self).__name__} overrides `__iter__`, so a resume would lose any "
                    "samples that it holds back: override `state_dict` and `load_state_dict` too"
                )
            return self._rank.save_cursor(self._job, self._may_hold_samples())
        if num_samples is None or from_beginning is None:
            raise TypeError(
                "`state_dict` takes both `num_samples` and `from_beginning`, or neither"
            )
        if num_samples < 0:
            raise ValueError(f"`num_samples` must be non-negative, but is {num_samples}")
        self._has_begun = True
        saved = self._rank.shared().checkpoint(self._job(), num_samples, bool(from_beginning))
        state: dict[str, Any] = json.loads(saved)
        return state

    def load_state_dict(self, obj: Mapping[str, Any]) -> None:
        """Makes the next iteration go on from a state of ours or of upstream's, or raises."""
        if TAG in obj:
            return self._rank.load_cursor(obj, self._job())
        # A trainer's checkpoint may hand numbers back as numpy's or torch's.
        known = {key: obj[key] for key in _STATE_KEYS if key in obj}
        self._rank.load(self._job(), json.dumps(known, default=operator.index))
        self.shuffle_seed = operator.index(obj["shuffle_seed"])
        if obj["epoch"] >= 0 and obj.get("num_canonical_nodes"):
            self.num_canonical_nodes = operator.index(obj["num_canonical_nodes"])
            self.initial_physical_nodes = obj.get("initial_physical_nodes")

    def _refuse_loss(self) -> None:
        refuse_loss(self._job, lambda: self._rank.shared().next().rewound())

    def _order_attributes(self) -> dict[str, Any]:
        # Read at each use, since programs set these attributes after construction.
        given = {name: vars(self)[name] for name in _DERIVED_ATTRIBUTES}
        settings = {name: getattr(self, name) for name in _ORDER_ATTRIBUTES}
        return {**settings, **given, "evaluation": self._evaluation}

    def _order_settings(self) -> OrderSettings:
        return OrderSettings(self._order_attributes())

    def _job(self) -> Job:
        return Job(self._native, self._order_settings(), self._rank.world()[0])

    def _consumed_by_all(self, own: int) -> int:
        """What all ranks have consumed of the latest pass, once this one has had `own` samples."""
        return self._job().consumed_by_all(self._rank.shared().base(), own)

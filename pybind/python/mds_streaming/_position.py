"""The side of a data set that knows its order, its epoch and its checkpoints."""

import json
import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any, cast

from mds_streaming._accelerate import refuse_loss
from mds_streaming._cursor import TAG, without_unfinished_batch
from mds_streaming._native import Dataset, Job, OrderSettings, choose_on_mismatch
from mds_streaming._pass import asking_pass
from mds_streaming._rank import Rank
from mds_streaming.sizes import number_abbrev_to_int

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
    _on_mismatch: str | None = None
    #: Where neither the program nor the environment chooses. `mds run` changes it.
    _default_on_mismatch = "raise"
    _may_hold_samples: Callable[[], bool]
    initial_physical_nodes: int | None
    replication: int | None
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
            saved = self._rank.save_cursor(self._job, self._may_hold_samples())
            return saved if self._may_hold_samples() else without_unfinished_batch(saved, self)
        if num_samples is None or from_beginning is None:
            raise TypeError(
                "`state_dict` takes both `num_samples` and `from_beginning`, or neither"
            )
        if num_samples < 0:
            raise ValueError(f"`num_samples` must be non-negative, but is {num_samples}")
        self._has_begun = True
        if asking := asking_pass(self):
            count_on = asking.job.checkpoint_at if from_beginning else asking.job.checkpoint
            text = count_on(asking.start, num_samples)
        else:
            text = self._rank.shared().checkpoint(self._job(), num_samples, bool(from_beginning))
        state: dict[str, Any] = json.loads(text)
        return state

    def load_state_dict(self, obj: Mapping[str, Any]) -> None:
        """Makes the next iteration go on from a state of ours or of upstream's, or raises."""
        on_mismatch = choose_on_mismatch(self._on_mismatch, self._default_on_mismatch)
        if TAG in obj:
            return self._rank.load_cursor(obj, self._job(), on_mismatch)
        # A trainer's checkpoint may hand numbers back as numpy's or torch's.
        known = {key: obj[key] for key in _STATE_KEYS if key in obj}
        notice = self._rank.load(self._job(), json.dumps(known, default=operator.index), on_mismatch)
        # Past `__setattr__`, which would take these for the program's own changes.
        vars(self)["shuffle_seed"] = operator.index(obj["shuffle_seed"])
        if obj["epoch"] >= 0 and obj.get("num_canonical_nodes"):
            vars(self)["num_canonical_nodes"] = operator.index(obj["num_canonical_nodes"])
            vars(self)["initial_physical_nodes"] = obj.get("initial_physical_nodes")
        if notice:
            warnings.warn(notice, stacklevel=2)

    @property
    def epoch_size(self) -> int:
        """The samples in an epoch, over all ranks. Setting it counts from the next epoch."""
        if "_rank" not in vars(self):
            return cast(int, vars(self).get("epoch_size"))
        return self._rank.shared().epoch_size(self._any_job())

    @epoch_size.setter
    def epoch_size(self, size: int | str | None) -> None:
        # A subclass may note its own argument here, before or after it opens the data set.
        if "_rank" not in vars(self):
            vars(self)["epoch_size"] = size
        elif size and number_abbrev_to_int(size) != self.epoch_size:
            self._reweigh(None, "epoch_size", number_abbrev_to_int(size))

    def _reweigh(self, stream: int | None, name: str, value: float) -> None:
        self._rank.shared().reweigh(self._any_job(), stream, {name: value})

    def _any_job(self) -> Job:
        """For what doesn't depend on the rank's place, which may not be known yet."""
        return Job(self._native, self._order_settings(), (0, self.replication or 1, 1))

    def _upcoming_job(self) -> Job:
        """The job, with the weights of the next whole epoch as its own."""
        return self._job().as_of(self._rank.shared().next().rewound())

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

"""Makes llm-foundry's `curriculum_learning` go on in the right phase after a restart.

That callback opens a phase's data, and tells Composer the phase's length, only at the event
`ITERATION_START`, which doesn't come again after a restart inside a phase. The run would read the
first phase's data to its end. A data set can't notice that at every point, so the callback's class
is changed in place. Neither llm-foundry nor Composer is imported here.
"""

import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

_MODULE = "llmfoundry.callbacks.curriculum_learning_callback"


def mend_curriculum() -> None:
    """Changes the callback once, if it has been imported."""
    callback: Any = getattr(sys.modules.get(_MODULE), "CurriculumLearning", None)
    # In old releases this was the name of `dataset_swap`, which has no phases.
    if not callback or "iteration_start" not in vars(callback) or "_mds_restart" in vars(callback):
        return
    their_before_load, their_after_load = callback.before_load, callback.after_load

    def before_load(self: Any, state: Any, logger: Any) -> None:
        their_before_load(self, state, logger)
        self._mds_restart = _Restart(self, state)

    def after_load(self: Any, state: Any, logger: Any) -> None:
        # This moves on to the next phase if the checkpoint's own has ended.
        their_after_load(self, state, logger)
        restart, self._mds_restart = self._mds_restart, None
        if restart:
            restart.enter_phase(logger)

    callback.before_load, callback.after_load, callback._mds_restart = before_load, after_load, None


class _Restart:
    """Keeps a later phase's position from the first phase's data set, while Composer loads."""

    def __init__(self, callback: Any, state: Any) -> None:
        self._callback, self._state = callback, state
        self._held: dict[str, Any] | None = None
        self._load_dataset_state = state._load_dataset_state
        state._load_dataset_state = self._load_or_hold

    def _load_or_hold(self, saved: dict[str, Any]) -> None:
        # Composer has loaded the callbacks' states by now.
        if self._callback._schedule_index == 0:
            self._load(saved)
        else:
            self._held = saved
            # Or else Composer would read through the earlier epochs to find its place.
            self._state.dataset_resumption["train"] = True

    def enter_phase(self, logger: Any) -> None:
        del self._state._load_dataset_state
        time = self._state.timestamp
        if time.epoch_in_iteration.value == 0 and time.batch_in_epoch.value == 0:
            # Composer starts this phase itself, and a held position is of the phase before.
            return
        self._callback.iteration_start(self._state, logger)
        if self._held:
            self._load(self._held)

    def _load(self, saved: dict[str, Any]) -> None:
        position = saved["train"]
        self._load_dataset_state(saved)
        # After an epoch Composer sets its count to 0, and so saves the start of the finished epoch.
        if position["sample_in_epoch"] == 0 and position["epoch"] >= 0:
            dataset = self._state.train_dataloader.dataset
            # A loaded state wins over `set_epoch` unless it is at its epoch's end.
            dataset.load_state_dict(dataset.state_dict(dataset.epoch_size, True))
            dataset.set_epoch(position["epoch"] + 1)


class CurriculumFinder(MetaPathFinder):
    """Calls `mend_curriculum` as soon as the callback's module has been imported."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(fullname, path) if fullname == _MODULE else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _MendingLoader(fullname, spec.loader.path)
        return spec


class _MendingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        mend_curriculum()

"""What we keep in a checkpoint's `trainer_state.json`."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

_STATE = "mds_streaming"
_DECISIONS = "mds_streaming_run"


@dataclass
class Decisions:
    """What was settled at a run's start. A resume reads it before Trainer plans its steps."""

    #: Whether the samples that TRL drops were taken out of the data set beforehand.
    is_filtered_ahead: bool = False
    #: If epochs were counted, the optimizer's steps in each, and the rows in such a step.
    epoch_steps: int | None = None
    step_rows: int | None = None


def read_decisions(checkpoint: str | None) -> Decisions | None:
    """`None` unless our trainer saved it."""
    if checkpoint is None or not (file := Path(checkpoint, "trainer_state.json")).exists():
        return None
    saved = json.loads(file.read_text()).get("stateful_callbacks") or {}
    return Decisions(**saved.get(_DECISIONS, {})) if _STATE in saved else None


def keep(trainer_state: Any, state: dict[str, Any] | None, decisions: Decisions) -> None:
    trainer_state.stateful_callbacks.update({_STATE: state, _DECISIONS: asdict(decisions)})


def state_in(trainer_state: Any) -> dict[str, Any] | None:
    state: dict[str, Any] | None = trainer_state.stateful_callbacks.get(_STATE)
    return state

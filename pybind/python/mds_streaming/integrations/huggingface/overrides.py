"""Refusing a trainer whose own loader or sampler ours would replace."""

from typing import Any

from transformers import Trainer

#: TRL's trainers whose loaders repeat each prompt, as `groups.py` does.
WITH_GROUPS = ("GRPOTrainer", "RLOOTrainer")


def check_for_training(kind: type) -> None:
    _check(kind, "get_train_dataloader", _after_ours(kind))
    for method in ["_get_train_sampler", "_get_dataloader"]:
        _check(kind, method, kind.__mro__)


def check_for_evaluation(kind: type) -> None:
    _check(kind, "get_eval_dataloader", _after_ours(kind))


def check_sampling(args: Any) -> None:
    strategy = getattr(args, "train_sampling_strategy", "random")
    if getattr(args, "group_by_length", False) or strategy not in ("random", "sequential"):
        raise ValueError(
            "a StreamingDataset has no sampler, so Trainer can't group or balance it by length: "
            "pass `bucket` to the trainer in place of that argument"
        )


def _after_ours(kind: type) -> tuple[type, ...]:
    """A class that comes before our mixin is called, and may call it in turn."""
    ours = max(at for at, own in enumerate(kind.__mro__) if _is_ours(own))
    return kind.__mro__[ours + 1 :]


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith(__package__ or "") and Trainer not in kind.__mro__


def _check(kind: type, method: str, classes: tuple[type, ...]) -> None:
    for own in classes:
        is_known = own.__module__.startswith("trl.") and own.__name__ in WITH_GROUPS
        if method in vars(own) and not (is_known or own is Trainer):
            raise TypeError(
                f"{kind.__name__} would never call `{own.__name__}.{method}`, since a "
                "StreamingDataset brings its own loader and order, and so might get batches that "
                "it doesn't expect. Remove that method and use the data set's `order` or the "
                "trainer's `bucket`, or give this trainer a data set of another kind"
            )

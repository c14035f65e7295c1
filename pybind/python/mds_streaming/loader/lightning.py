"""What Lightning is doing with a loader. Only the call stack tells that.

Lightning calls a loader's `state_dict` and `__len__` just as a program would. Its public hooks are
those of callbacks, and none of them comes before those calls: `on_save_checkpoint` runs once the
loaders' states have been taken, and `on_fit_start` has no loader yet.
"""

import traceback


def is_saving() -> bool:
    """All ranks then ask for their loader's state, but only that of rank 0 is kept."""
    return _is_in("trainer.connectors.checkpoint_connector", "dump_checkpoint")


def is_preparing_to_train() -> bool:
    return _is_in("loops.fit_loop", "setup_data")


def _is_in(module: str, function: str) -> bool:
    modules = (f"lightning.pytorch.{module}", f"pytorch_lightning.{module}")
    return any(
        frame.f_code.co_name == function and frame.f_globals.get("__name__") in modules
        for frame, _ in traceback.walk_stack(None)
    )

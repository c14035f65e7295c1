"""Reading a state from a folder of `torch.distributed.checkpoint`, whatever its keys."""

import os
from importlib import import_module
from typing import Any


def load_dcp_state(folder: str | os.PathLike[str], key: str = "data") -> dict[str, Any]:
    """The whole state that was saved under `key`, for `load_state_dict`. It needs no process group.

    `dcp.load` reads only the keys that a fresh state has, and earlier releases had others.
    """
    dcp = import_module("torch.distributed.checkpoint")
    paths = dcp.FileSystemReader(folder).read_metadata().planner_data
    flat = dict.fromkeys(name for name in paths if name.startswith(f"{key}."))
    if not flat:
        raise KeyError(f"{folder} has no state under {key!r}")
    planner = dcp.DefaultLoadPlanner(flatten_state_dict=False, flatten_sharded_tensors=False)
    dcp.load(flat, checkpoint_id=folder, planner=planner, no_dist=True)
    nested = import_module("torch.distributed.checkpoint._nested_dict")
    state = nested.unflatten_state_dict(flat, paths)
    path = paths[next(iter(flat))]
    for depth in range(1, len(path)):
        state = state[path[depth - 1]]
        if ".".join(map(str, path[:depth])) == key:
            break
    return dict(state)

"""torchrun's variables, and collectives that do nothing without a process group.

Data sets use none of this.
"""

import os
from importlib import import_module
from typing import Any, TypeVar

from mds_streaming.dataset.rank import process_group

T = TypeVar("T")


def get_rank() -> int:
    """`RANK`, or 0."""
    return int(os.environ.get("RANK", 0))


def get_world_size() -> int:
    """`WORLD_SIZE`, or 1."""
    return int(os.environ.get("WORLD_SIZE", 1))


def get_local_rank() -> int:
    """`LOCAL_RANK`, or 0."""
    return int(os.environ.get("LOCAL_RANK", 0))


def get_local_world_size() -> int:
    """`LOCAL_WORLD_SIZE`, or 1."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def _collective(name: str, *args: Any) -> None:
    if process_group():
        getattr(import_module("torch.distributed"), name)(*args)


def barrier() -> None:
    """Waits for all ranks."""
    _collective("barrier")


def broadcast(tensor: Any, src: int) -> None:
    """Overwrites a tensor with that of rank `src`."""
    _collective("broadcast", tensor, src)


def all_gather(tensor_list: list[Any], tensor: Any) -> None:
    """Fills a list with each rank's tensor."""
    _collective("all_gather", tensor_list, tensor)


def all_gather_object(obj: T) -> list[T]:
    """Each rank's object."""
    group = process_group()
    if group is None and get_world_size() > 1:
        raise RuntimeError(f"WORLD_SIZE is {get_world_size()}, but there is no process group")
    gathered = [obj] * (group[1] if group else 1)
    _collective("all_gather_object", gathered, obj)
    return gathered


def maybe_init_dist() -> bool:
    """Starts a process group if there are several ranks and none yet, and says whether it did."""
    if get_world_size() == 1 or process_group():
        return False
    import torch

    has_nccl = torch.cuda.is_available() and torch.distributed.is_nccl_available()
    torch.distributed.init_process_group(
        "nccl" if has_nccl else "gloo", rank=get_rank(), world_size=get_world_size()
    )
    return True

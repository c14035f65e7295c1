"""Importing this lets Megatron-Core and Megatron-Bridge run without a GPU, and on Python 3.11."""

import os
import sys
import typing
from importlib import import_module
from importlib.machinery import ModuleSpec
from itertools import pairwise
from types import ModuleType, SimpleNamespace

import torch
import typing_extensions
from torch.overrides import TorchFunctionMode

#: Bridge's catalogue of models needs CUDA, and the others only cost time. None of them is run.
LEFT_OUT = (
    *["megatron.bridge.diffusion", "megatron.bridge.models", "megatron.bridge.peft"],
    *["hydra", "modelopt", "torch.utils.tensorboard"],
)


class EmptyModule(ModuleType):
    """Any name in it is an empty class."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(self).setdefault(name, type(name, (), {}))


class EmptyModules:
    def find_spec(self, name, *_):
        return ModuleSpec(name, self, is_package=True) if name.startswith(LEFT_OUT) else None

    def create_module(self, spec):
        return EmptyModule(spec.name)

    def exec_module(self, module):
        pass


class OnCpu(TorchFunctionMode):
    """What Megatron puts on the GPU stays on the CPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.cuda:
            return args[0]
        on_cpu = {"device": "cpu"} if "device" in (kwargs or {}) else {}
        return function(*args, **(kwargs or {}) | on_cpu)


def zigzag(bounds, _tokens, ranks, rank):
    """For Transformer Engine's kernel: a rank has two of each piece's `2 * ranks` equal parts."""
    pieces = [torch.arange(*own).view(2 * ranks, -1) for own in pairwise(bounds.tolist())]
    return torch.cat([parts[[rank, -1 - rank]].flatten() for parts in pieces])


class PackedAttention(torch.nn.Module):
    """For Transformer Engine's attention, the only one of Megatron's that takes packed rows."""

    def __init__(self, **_):
        super().__init__()

    def forward(self, query, key, value, _mask, *, packed_seq_params, **_):
        lengths = packed_seq_params.cu_seqlens_q.diff().tolist()
        assert max(lengths) <= packed_seq_params.max_seqlen_q
        pieces = [own.transpose(0, 1).split(lengths, dim=1) for own in [query, key, value]]
        attend = torch.nn.functional.scaled_dot_product_attention
        attended = [attend(*own, is_causal=True) for own in zip(*pieces, strict=True)]
        return torch.cat(attended, dim=1).transpose(0, 1)


sys.path[:0] = [f"{os.environ['MDS_TEST_PACKAGES']}/{name}" for name in ["megatron", "trl"]]
typing.override = typing_extensions.override
# Core has to find its optional packages missing, so it comes before the empty modules.
import_module("megatron.core.models.gpt")
sys.meta_path.insert(0, EmptyModules())
import_module("megatron.core.utils").tex = SimpleNamespace(thd_get_partitioned_indices=zigzag)

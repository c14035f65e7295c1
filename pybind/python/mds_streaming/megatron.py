"""The loaders for Megatron-Core and Megatron-Bridge, under their documented path."""

from typing import TYPE_CHECKING, Any

from mds_streaming.integrations.megatron import MegatronLoader

if TYPE_CHECKING:
    from mds_streaming.integrations.megatron_bridge import BridgeDataset

__all__ = ["BridgeDataset", "MegatronLoader"]


def __getattr__(name: str) -> Any:
    """Bridge is imported only when it is asked for, since Core runs without it."""
    if name != "BridgeDataset":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from mds_streaming.integrations.megatron_bridge import BridgeDataset

    return BridgeDataset

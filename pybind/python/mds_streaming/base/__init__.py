"""Upstream's import paths. The code is in the modules that these re-export."""

from typing import TYPE_CHECKING

from mds_streaming import _lazy

if TYPE_CHECKING:
    from mds_streaming import *  # noqa: F403

__all__ = list(_lazy.CLASSES)

__getattr__ = _lazy.loader(__name__, _lazy.CLASSES)

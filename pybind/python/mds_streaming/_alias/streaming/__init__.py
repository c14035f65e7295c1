"""`mds run` puts this on PYTHONPATH, so that `streaming` and its submodules are ours."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import mds_streaming
from mds_streaming.dataset.state.passes import Passes
from mds_streaming.integrations.llm_foundry import CurriculumFinder, mend_curriculum

#: Programs compare this with upstream's releases, so it is the one that we stand in for.
__version__ = "0.13.0"
__all__ = mds_streaming.__all__


class _Aliases(MetaPathFinder, Loader):
    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_ours = fullname.startswith("streaming.") and find_spec(f"mds_{fullname}")
        return ModuleSpec(fullname, self) if is_ours else None

    def exec_module(self, module: ModuleType) -> None:
        # The very same module, so that no class or registry exists twice.
        sys.modules[module.__name__] = import_module(f"mds_{module.__name__}")


def __getattr__(name: str) -> Any:
    return getattr(mds_streaming, name)


def __dir__() -> list[str]:
    return dir(mds_streaming)


sys.meta_path.insert(0, _Aliases())

# Upstream never refuses a state, so its programs load one into data sets that they then replace.
Passes.default_on_mismatch = "defer"

sys.meta_path.insert(0, CurriculumFinder())
# The finder comes too late if the callback's own module is importing this one.
Passes.opening_hooks.append(mend_curriculum)

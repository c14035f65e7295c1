"""The settings that decide a data set's order, and the registry of batching methods."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mds_streaming.dataset.attributes import DERIVED, OF_THE_ORDER

Ids = NDArray[np.int64]

#: The methods that Rust has. `order` registers them, here and in `batching_methods`.
BUILT_IN_BATCHING: dict[str, Callable[..., Ids]] = {}

#: The function for each `batching_method`, which takes `generate_work`'s other arguments. A program
#: may add its own.
batching_methods: dict[str, Callable[..., Ids]] = {}


def has_own_batching(method: str) -> bool:
    return batching_methods.get(method) is not BUILT_IN_BATCHING.get(method)


def order_of(dataset: object) -> dict[str, Any]:
    """The settings, as Rust takes them. Read at each use, since programs set them later."""
    settings = {name: getattr(dataset, name) for name in OF_THE_ORDER}
    settings |= {name: vars(dataset)[name] for name in DERIVED}
    if has_own_batching(settings["batching_method"]):
        settings["batching_method"] = "random"
    evaluation = vars(dataset)["_evaluation"]
    if isinstance(evaluation, str) and evaluation != "pad":
        raise ValueError(f"`evaluation` must be True, False or 'pad', but is {evaluation!r}")
    if evaluation != "pad":
        evaluation = "exact" if evaluation else "off"
    return settings | {"evaluation": evaluation}

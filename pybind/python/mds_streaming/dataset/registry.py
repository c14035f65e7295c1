"""Classes by name, for configuration files. `catalogue` keeps them, as it does upstream's."""

import importlib.util
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any, Generic, TypeVar

import catalogue

T = TypeVar("T")


class TypedRegistry(catalogue.Registry, Generic[T]):  # type: ignore[misc]
    """A registry whose entries have one type."""

    def __init__(
        self, namespace: Sequence[str], entry_points: bool = False, description: str = ""
    ) -> None:
        super().__init__(namespace, entry_points=entry_points)
        self.description = description

    def register_class(self, name: str, *, func: Any = None) -> Any:
        """The same as `register`."""
        return self.register(name, func=func)


def create_registry(
    *namespace: str, generic_type: Any, entry_points: bool = False, description: str = ""
) -> TypedRegistry[Any]:
    """A registry under a namespace. With `entry_points`, installed packages can add to it."""
    if catalogue.check_exists(*namespace):
        raise catalogue.RegistryError(f"Namespace already exists: {namespace}")
    return TypedRegistry(namespace, entry_points, description)


def construct_from_registry(
    name: str,
    registry: TypedRegistry[Any],
    partial_function: bool = True,
    pre_validation_function: Callable[[Any], None] | type | None = None,
    post_validation_function: Callable[[Any], None] | None = None,
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Calls the entry of this name with `kwargs`.

    Args:
        partial_function: Whether an entry that is a function is bound to `kwargs` instead.
        pre_validation_function: The class that the entry must derive from, or a check of it.
        post_validation_function: A check of the result.
    """
    entry, check = registry.get(name), pre_validation_function
    if isinstance(check, type):
        if not issubclass(entry, check):
            raise ValueError(f"Expected {name} to be of type {check}, but it is {entry}")
    elif check is not None:
        if not callable(check):
            raise ValueError(f"`pre_validation_function` is neither a type nor callable: {check}")
        check(entry)
    if not callable(entry):
        raise ValueError(f"Expected {name} to be a class or function, but it is {type(entry)}")
    bound = partial(entry, **kwargs or {})
    made = bound if partial_function and not isinstance(entry, type) else bound()
    if post_validation_function:
        post_validation_function(made)
    return made


def import_file(loc: str | os.PathLike[str]) -> ModuleType:
    """Runs a Python file, so that what it registers is there."""
    spec = importlib.util.spec_from_file_location("python_code", loc)
    if not os.path.exists(loc):
        raise FileNotFoundError(f"File {loc} does not exist")
    if spec is None or spec.loader is None:
        raise ValueError(f"{loc} is not a Python file")
    module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise RuntimeError(f"Error executing {loc}") from error
    return module


@contextmanager
def save_registry() -> Iterator[None]:
    """Undoes, at its end, all that was registered inside it."""
    saved = dict(catalogue.REGISTRY)
    try:
        yield
    finally:
        catalogue.REGISTRY.clear()
        catalogue.REGISTRY.update(saved)

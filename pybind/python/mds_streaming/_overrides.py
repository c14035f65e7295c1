"""Noticing what a subclass has overridden, so that no fast path skips it."""

from collections.abc import Iterable


def is_overridden(instance: object, base: type, method: str) -> bool:
    return getattr(getattr(instance, method), "__func__", None) is not getattr(base, method)


def refuse_overrides(instance: object, hooks: Iterable[str]) -> None:
    """Upstream calls these methods and Rust doesn't, so an override would silently do nothing."""
    for hook in hooks:
        if hasattr(instance, hook):
            raise NotImplementedError(f"overriding `{hook}` is not supported: {type(instance)}")

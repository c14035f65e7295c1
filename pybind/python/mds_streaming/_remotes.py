"""Lets Rust open any URL that this package knows, such as a tokenizer's."""

from typing import Any

from mds_streaming import _native


def _make_remote(*arguments: Any) -> object:
    # Only now, since work on folders needs none of the storage package.
    from mds_streaming.storage.remote import Remote

    return Remote(*arguments)


def offer_to_rust() -> None:
    _native.provide(make_remote=_make_remote)

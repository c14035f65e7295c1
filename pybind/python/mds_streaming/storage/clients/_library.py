"""What all clients need: their library, and its errors as built-in ones."""

from email.utils import parsedate_to_datetime
from importlib import import_module
from typing import Any


def library(name: str, extra: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise ImportError(f"{name} is needed: pip install 'mds-streaming[{extra}]'") from error


def by_status(status: int | None, error: Exception) -> Exception:
    kind = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}.get(status or 0)
    return kind(str(error)) if kind else error


def seconds_of(http_date: str | None) -> float | None:
    """A `Last-Modified` header, as seconds since 1970."""
    return parsedate_to_datetime(http_date).timestamp() if http_date else None

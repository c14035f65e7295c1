"""A URL and how to reach it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

DEFAULT_TIMEOUT = 60.0


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)
    retries: int = 2
    timeout: float = DEFAULT_TIMEOUT
    options: Mapping[str, Any] | None = field(default=None, repr=False)
    is_written: bool = False

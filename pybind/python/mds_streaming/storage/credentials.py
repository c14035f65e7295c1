"""Credentials from each cloud's own SDK, where it is installed, so that all its ways work.

Rust asks only where no keys are given, and asks again when half of their time is up.
"""

import os
import time
from collections.abc import Callable
from datetime import datetime, timezone
from enum import Enum
from importlib import import_module
from typing import Any

#: A key's id, its secret, a token, and the seconds for which to use them.
Found = tuple[str, str, str | None, float]

#: Keys with no end may still be replaced on disk.
_LONGEST = 900.0


class Missing(str, Enum):
    """Why none were found. Rust reads these words."""

    CREDENTIALS = "no credentials"
    SDK = "no SDK"


def look_up(provider: str, profile: str | None) -> Found | Missing:
    """Asks a cloud's SDK."""
    finders: dict[str, tuple[str, Callable[[Any], Found | None]]] = {
        "Aws": ("botocore.session", lambda sdk: _aws(sdk, profile)),
        "Google": ("google.auth.transport.requests", _google),
        "Azure": ("azure.identity", _azure),
    }
    module, find = finders[provider]
    try:
        sdk = import_module(module)
    except ImportError:
        return Missing.SDK
    return find(sdk) or Missing.CREDENTIALS


def _aws(botocore_session: Any, profile: str | None) -> Found | None:
    credentials = botocore_session.Session(profile=profile).get_credentials()
    if credentials is None:
        return None
    keys = credentials.get_frozen_credentials()
    end = getattr(credentials, "_expiry_time", None)
    return keys.access_key, keys.secret_key, keys.token, _half_of_time_to(end)


def _google(transport: Any) -> Found | None:
    auth = import_module("google.auth")
    try:
        credentials, _ = auth.default(["https://www.googleapis.com/auth/devstorage.full_control"])
    except auth.exceptions.DefaultCredentialsError:
        # A file that is named, but can't be used, is no reason to go on without it.
        if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            raise
        return None
    credentials.refresh(transport.Request())
    end = credentials.expiry and credentials.expiry.replace(tzinfo=timezone.utc)
    return "", "", credentials.token, _half_of_time_to(end)


def _azure(identity: Any) -> Found | None:
    # The `az` command comes first, as it does upstream.
    for kind in [identity.AzureCliCredential, identity.DefaultAzureCredential]:
        try:
            with kind() as credential:
                token = credential.get_token("https://storage.azure.com/.default")
        except import_module("azure.core.exceptions").ClientAuthenticationError:
            continue
        end = datetime.fromtimestamp(token.expires_on, timezone.utc)
        return "", "", token.token, _half_of_time_to(end)
    return None


def _half_of_time_to(end: datetime | None) -> float:
    return _LONGEST if end is None else max(0.0, (end.timestamp() - time.time()) / 2)

"""Encryption under keys derived from the installation's secret key."""

import base64
import hmac
import json
from functools import cache
from typing import Any

from cryptography.fernet import Fernet, MultiFernet
from django.conf import settings


def _derive(purpose: str, key: str | None = None) -> bytes:
    return hmac.digest(
        (settings.SECRET_KEY if key is None else key).encode(), f"skillward:{purpose}".encode(), "sha256"
    )


def key_fingerprint(key: str | None = None) -> str:
    return _derive("fingerprint", key).hex()


def keyed_hash(*parts: Any) -> str:
    """Of JSON values, whatever the order of their keys. Without the secret key, a guess cannot be checked."""
    return hmac.digest(_derive("hash"), json.dumps(parts, sort_keys=True).encode(), "sha256").hex()


@cache
def _cipher() -> MultiFernet:
    return MultiFernet([Fernet(base64.urlsafe_b64encode(_derive("encryption")))])


def seal(text: str) -> str:
    return _cipher().encrypt(text.encode()).decode()


def unseal(token: str) -> str:
    return _cipher().decrypt(token).decode()

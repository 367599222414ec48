"""Encryption and signatures, under keys derived from the installation's secret key and from those it had before."""

import base64
import hmac
import json
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from cryptography.fernet import Fernet, MultiFernet
from django.conf import settings


class RetiredKey(NamedTuple):
    secret: str
    # The last link of the audit chain that it sealed.
    last_link: int


# Oldest first. They are stored sealed under the present key, and read when a process starts.
retired_keys: list[RetiredKey] = []


def load_retired_keys(sealed: str) -> None:
    retired_keys[:] = [RetiredKey(*key) for key in json.loads(decrypt(sealed))] if sealed else []


def encrypt_retired_keys(keys: Sequence[RetiredKey], new_key: str) -> str:
    return _fernet(new_key).encrypt(json.dumps(keys).encode()).decode()


def every_key() -> tuple[str, ...]:
    return (settings.SECRET_KEY, *(key.secret for key in retired_keys))


def first_key() -> str:
    """For what must stay the same when the key is rotated."""
    return retired_keys[0].secret if retired_keys else settings.SECRET_KEY


@cache
def _derive(purpose: str, key: str) -> bytes:
    return hmac.digest(key.encode(), f"skillward:{purpose}".encode(), "sha256")


def key_fingerprint(key: str | None = None) -> str:
    return _derive("fingerprint", settings.SECRET_KEY if key is None else key).hex()


def _as_text(value: Any) -> str:
    return value.isoformat() if isinstance(value, datetime) else str(value)


_canonical = json.JSONEncoder(sort_keys=True, default=_as_text).encode


@cache
def _signer(purpose: str, key: str) -> hmac.HMAC:
    """To be copied: `hmac.digest` would hand the GIL to another thread each time."""
    return hmac.new(_derive(purpose, key), digestmod="sha256")


def sign(purpose: str, *parts: Any, key: str = "") -> str:
    """A keyed hash of JSON values, whatever the order of their keys. Without the key, a guess cannot be checked."""
    signer = _signer(purpose, key or settings.SECRET_KEY).copy()
    signer.update(_canonical(parts).encode())
    return signer.hexdigest()


def is_signed(signature: str, purpose: str, *parts: Any) -> bool:
    """Under the present key, or a retired one."""
    given = signature.encode(errors="replace")
    return any(hmac.compare_digest(given, sign(purpose, *parts, key=key).encode()) for key in every_key())


def _fernet(key: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(_derive("encryption", key)))


@cache
def _cipher(keys: tuple[str, ...]) -> MultiFernet:
    return MultiFernet(map(_fernet, keys))


def encrypt(text: str) -> str:
    return _cipher(every_key()).encrypt(text.encode()).decode()


def decrypt(token: str) -> str:
    return _cipher(every_key()).decrypt(token).decode()

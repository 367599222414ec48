"""Encryption and signatures, using keys derived from the installation's current and retired secret keys."""

import base64
import hashlib
import hmac
import json
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple
from uuid import UUID

from cryptography.fernet import Fernet, MultiFernet
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC
from django.conf import settings

from skills_app.formats.compression import compress_to_blocks, uncompressed
from skills_app.formats.jsontext import checked_to_json
from skills_app.formats.pauses import give_way
from skills_app.infra.large_payloads import LARGE_BYTES

_PIECE_LENGTH = 64 * 1024


class RetiredKey(NamedTuple):
    secret: str
    # The position of the last audit chain link that was signed with this key.
    last_link: int


# Oldest first. The list is stored encrypted with the current key, and is loaded when a process starts.
retired_keys: list[RetiredKey] = []


def load_retired_keys(encrypted: str) -> None:
    retired_keys[:] = [RetiredKey(*key) for key in json.loads(decrypt(encrypted))] if encrypted else []


def encrypt_retired_keys(keys: Sequence[RetiredKey], new_key: str) -> str:
    return _fernet(new_key).encrypt(json.dumps(keys).encode()).decode()


def all_secret_keys() -> tuple[str, ...]:
    return (settings.SECRET_KEY, *(key.secret for key in retired_keys))


def original_secret_key() -> str:
    """Returns the installation's original key, for hashes that must stay the same when the key is rotated."""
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
def _signer(purpose: str, key: str) -> HMAC:
    """Returns an HMAC to copy for each signature. The standard library's either releases the GIL or runs in Python."""
    return HMAC(_derive(purpose, key), SHA256())


def sign(purpose: str, *parts: Any, key: str = "") -> str:
    """Returns a keyed hash of JSON values, ignoring key order. Nobody can test a guess against it without the key."""
    signer = _signer(purpose, key or settings.SECRET_KEY).copy()
    # Every call's id is signed and checked. This gives the same text as the JSON encoder, in a fraction of the time.
    is_an_id = len(parts) == 1 and type(parts[0]) is UUID
    signer.update((f'["{parts[0]}"]' if is_an_id else _canonical(parts)).encode())
    return signer.finalize().hex()


def sign_json(purpose: str, text: bytes, key: str = "") -> str:
    """Given the `canonical_json` of some parts, it gives the same as `sign`, and is far quicker if they are large."""
    signer = _signer(purpose, key or settings.SECRET_KEY).copy()
    signer.update(text)
    return signer.finalize().hex()


def short_hash(purpose: str, data: bytes, key: str = "") -> bytes:
    """Returns a keyed hash of 16 bytes. It is several times quicker than `sign`."""
    return hashlib.blake2b(data, digest_size=16, key=_derive(purpose, key or settings.SECRET_KEY)).digest()


def sign_text(purpose: str, text: str) -> str:
    """Gives the same as `sign` for one text, which it reads in pieces, since escaping it holds the GIL."""
    signer = _signer(purpose, settings.SECRET_KEY).copy()
    signer.update(b'["')
    for start in range(0, len(text), _PIECE_LENGTH):
        give_way()
        piece = text[start : start + _PIECE_LENGTH]
        # The quicker encoder differs only in that it escapes nothing above U+007E.
        is_plain = piece.isascii() and "\x7f" not in piece
        signer.update((checked_to_json(piece) if is_plain else _canonical(piece).encode())[1:-1])
    signer.update(b'"]')
    return signer.finalize().hex()


def is_signed(signature: str, purpose: str, *parts: Any) -> bool:
    """Returns whether the signature was made with the current key or with a retired key."""
    given = signature.encode(errors="replace")
    if hmac.compare_digest(given, sign(purpose, *parts).encode()):
        return True
    return any(hmac.compare_digest(given, sign(purpose, *parts, key=key.secret).encode()) for key in retired_keys)


def _fernet(key: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(_derive("encryption", key)))


@cache
def _cipher(keys: tuple[str, ...]) -> MultiFernet:
    return MultiFernet(map(_fernet, keys))


def encrypt(text: str | bytes) -> str:
    plain = text.encode() if isinstance(text, str) else text
    if len(plain) > 2 * LARGE_BYTES:
        # Compressing costs less than the writing that it saves. The padding keeps the length from telling much about
        # the content, and it keeps the result long enough to be handled as a large payload.
        plain = compress_to_blocks(plain, LARGE_BYTES)
    return _cipher(all_secret_keys()).encrypt(plain).decode()


def decrypt(token: str) -> str:
    return uncompressed(_cipher(all_secret_keys()).decrypt(token)).decode()


def encrypt_again(token: str, new_key: str) -> str:
    return _cipher((new_key, *all_secret_keys())).rotate(token).decode()


def _fernet_with(secret: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(bytes.fromhex(sign("second key", secret))))


def encrypt_with(secret: str, text: str) -> str:
    """Encrypts text so that reading it takes `secret` as well as the installation's key."""
    return _fernet_with(secret).encrypt(text.encode()).decode()


def decrypt_with(secret: str, token: str) -> str:
    return _fernet_with(secret).decrypt(token).decode()

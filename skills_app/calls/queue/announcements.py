"""What a process publishes when a call ends: its id and, if it is small, its encrypted result.

The result saves the waiting process a query. It has been committed by then, so a lost announcement only costs time.
"""

from cryptography.fernet import InvalidToken
from django.conf import settings
from msgspec import DecodeError
from msgspec.json import Decoder

from skills_app.calls.live import LiveCall
from skills_app.calls.storage.records import StoredCall
from skills_app.formats.jsontext import checked_to_json, from_json
from skills_app.infra.encryption import decrypt, encrypt
from skills_app.infra.large_payloads import is_large

# Every web process receives every announcement.
_MAX_BYTES = 8192
_read_call = Decoder(LiveCall).decode


def announcement_of(stored: StoredCall) -> str:
    call, outcome = stored.call, stored.outcome
    if not settings.REDIS_URL or outcome is None or is_large(outcome):
        return call.id_text
    text = b"\n".join((checked_to_json(call), checked_to_json(outcome)))
    return f"{call.id_text}:{encrypt(text)}" if len(text) <= _MAX_BYTES else call.id_text


def announced_id(announcement: str) -> str:
    return announcement.partition(":")[0]


def announced_result(announcement: str) -> StoredCall | None:
    """Returns None if there is no result, or if it came from a process with another key or of another release."""
    if not (encrypted := announcement.partition(":")[2]):
        return None
    try:
        call, _, outcome = decrypt(encrypted).partition("\n")
        return StoredCall(_read_call(call), from_json(outcome))
    except (InvalidToken, DecodeError):
        return None

"""Erases expired payloads, shadows' samples, idempotency keys and budget windows, in batches, until none is left."""

from collections.abc import Iterator
from datetime import datetime
from uuid import UUID

from django.db import connection, transaction
from django.db.models import F, QuerySet, Value
from django.db.models.functions import Length

from skills_app.calls.storage.budgets import erase_old_windows
from skills_app.calls.storage.idempotency import erase_expired_keys
from skills_app.calls.storage.shadow_records import erase_expired_samples
from skills_app.models import CallPayload
from skills_app.models.calls import EARLIEST

_ROWS_AT_ONCE = 500
_CHARACTERS_AT_ONCE = 4_000_000


def erase_expired(at: datetime) -> Iterator[None]:
    """Yields after each batch. The kinds take turns, so that a backlog of one does not delay the others."""
    erasers = [_erase_encrypted_replies, _erase_payloads, erase_expired_samples, erase_expired_keys, erase_old_windows]
    while erasers:
        erase = erasers.pop(0)
        if erase(at, _ROWS_AT_ONCE):
            erasers.append(erase)
            yield


def _first_batch(due: QuerySet[CallPayload], max_rows: int) -> list[UUID]:
    """Returns the ids of a batch. SQLite overwrites what it erases while it holds its lock, so size counts there."""
    size = Length("input") + Length("outcome") + Length("sealed") if connection.vendor == "sqlite" else Value(0)
    ids, total = [], 0
    for call_id, characters in due.values_list("pk", size)[:max_rows].iterator(chunk_size=10):
        ids.append(call_id)
        if (total := total + characters) >= _CHARACTERS_AT_ONCE:
            break
    return ids


def _erase_encrypted_replies(at: datetime, max_rows: int) -> int:
    if ids := _first_batch(CallPayload.objects.filter(sealed_until__range=(EARLIEST, at)), max_rows):
        CallPayload.objects.filter(pk__in=ids).update(sealed="", sealed_until=None)
    return len(ids)


def _erase_payloads(at: datetime, max_rows: int) -> int:
    if ids := _first_batch(CallPayload.objects.filter(erase_at__range=(EARLIEST, at)), max_rows):
        expired = CallPayload.objects.filter(pk__in=ids)
        with transaction.atomic():
            if expired.exclude(sealed_until__gt=at).delete()[0] < len(ids):
                # A result that can still be collected keeps only its encrypted copy, until that expires.
                expired.update(input="", outcome="", erase_at=F("sealed_until"))
    return len(ids)

"""Deletes an erased user's payloads in batches, so that other callers' writes get their turn in between."""

from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db import connection, transaction
from django.db.models import Func, IntegerField, QuerySet

from skills_app.infra.clock import now
from skills_app.infra.erasure import erase_from_files, is_vacuum_due, vacuum_while_serving
from skills_app.infra.sqlite import then_let_others_write
from skills_app.models import Call, CallPayload, Erasure, ShadowSample, StepResult

_MAX_CALLS, _MAX_BYTES = 500, 2_000_000
_INTERRUPTED_AFTER = timedelta(seconds=20)
_IDLE_AFTER = timedelta(minutes=1)


class _StoredSize(Func):
    function, output_field = "OCTET_LENGTH", IntegerField()

    def as_sqlite(self, compiler: Any, connection: Any, **extra_context: Any) -> Any:
        return self.as_sql(compiler, connection, function="LENGTH", **extra_context)


def payloads_of(user_id: str) -> QuerySet[CallPayload]:
    return CallPayload.objects.filter(call__in=Call.objects.filter(user_id=user_id).values("pk"))


def begin_erasure(user_id: str) -> Erasure:
    """Notes that the user's calls so far are to lose their payloads. Call it in the transaction that audits this."""
    latest = Call.objects.filter(user_id=user_id).values_list("pk", flat=True).first()
    return Erasure.objects.create(user_id=user_id, below=UUID(int=latest.int + 1 if latest else 0), continued_at=now())


def _erase_payloads(erasure: Erasure) -> None:
    while call_ids := _next_batch(erasure):
        erasure.below = call_ids[-1]
        with then_let_others_write(), transaction.atomic():
            StepResult.objects.filter(pk__in=call_ids).delete()
            # With its payload row deleted, a call that is still running cannot store its outcome.
            CallPayload.objects.filter(pk__in=call_ids).delete()
            ShadowSample.objects.filter(pk__in=call_ids).delete()
            Erasure.objects.filter(pk=erasure.pk).update(below=erasure.below, continued_at=now())


def _next_batch(erasure: Erasure) -> list[UUID]:
    """Returns the newest calls that are left. A batch is also bounded in bytes, since SQLite overwrites each one."""
    call_ids, total = _newest_calls(erasure), 0
    size = _StoredSize("input") + _StoredSize("outcome") + _StoredSize("sealed")
    sizes = CallPayload.objects.filter(pk__in=call_ids).order_by("-pk").values_list("pk", size)
    for call_id, size_of_one in sizes.iterator(chunk_size=10):
        if (total := total + size_of_one) >= _MAX_BYTES:
            return call_ids[: call_ids.index(call_id) + 1]
    return call_ids


def _newest_calls(erasure: Erasure) -> list[UUID]:
    calls = Call.objects.filter(user_id=erasure.user_id, pk__lt=erasure.below).values_list("pk", flat=True)
    if connection.vendor == "sqlite":
        return list(calls[:_MAX_CALLS])
    with transaction.atomic(), connection.cursor() as cursor:
        # If its statistics say that the user has few calls, PostgreSQL would read and sort them all for each batch.
        cursor.execute("SET LOCAL enable_sort = off")
        return list(calls[:_MAX_CALLS])


def finish_erasure(erasure: Erasure) -> None:
    _erase_payloads(erasure)
    erase_from_files(erasure.user_id, is_idle=_is_idle())
    erasure.delete()


def continue_erasures(at: datetime) -> None:
    """Finishes the erasures whose process has died, and runs a postponed VACUUM. Two processes may do so at once."""
    for erasure in Erasure.objects.filter(continued_at__lt=at - _INTERRUPTED_AFTER):
        finish_erasure(erasure)
    if is_vacuum_due() and _is_idle():
        vacuum_while_serving(is_idle=True)


def _is_idle() -> bool:
    latest = Call.objects.values_list("created_at", flat=True).first()
    return latest is None or now() - latest > _IDLE_AFTER

"""Offers again the calls that were lost, ends those that cannot be run again, and erases what has had its time.

Every write is conditional, so two sweepers at once do no harm.
"""

from datetime import datetime, timedelta
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import F, Q

from skills_app.calls.failures import outcome_unknown, unavailable
from skills_app.calls.live import COLUMNS, LiveCall, now
from skills_app.calls.payloads import ended_payload
from skills_app.calls.records import OUTCOME_COLUMNS, Stored, next_lease
from skills_app.calls.runtime import Runtime
from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg
from skills_app.models import Call, CallPayload, CallState

MOST_WORKERS_LOST = 3
_CALLS_A_SWEEP = 500
_PAYLOADS_A_SWEEP = 5000


async def sweep(runtime: Runtime) -> None:
    offered, ended = await runtime.database.run(_sweep_calls, now())
    for call_id in offered:
        runtime.queue.enqueue(call_id)
    for stored in ended:
        runtime.waiters.ended(stored)
    await runtime.database.run(_erase_payloads, now())


def _sweep_calls(at: datetime) -> tuple[list[UUID], list[Stored]]:
    overdue = Call.objects.filter(lease_until__lte=at).order_by("lease_until")
    offered, ended = [], []
    for row in list(overdue.values(*COLUMNS)[:_CALLS_A_SWEEP]):
        call = LiveCall(**row)
        # The lease is part of the condition: a worker that has just renewed it, or marked a write, keeps its call.
        unchanged = overdue.filter(pk=call.id, state=call.state, attempt=call.attempt, sent_at=call.sent_at)
        if call.state == CallState.RUNNING:
            call.attempt += 1
            call.note("lease", "failed")
        if error := _reason_to_end(call, at):
            outcome = error.as_body()
            call.end(outcome)
            with transaction.atomic():
                if unchanged.update(**call.columns("attempt", *OUTCOME_COLUMNS)):
                    CallPayload.objects.filter(pk=call.id).update(**ended_payload(call, outcome, outcome))
                    ended.append(Stored(call, outcome))
        elif unchanged.update(
            state=CallState.QUEUED, lease_until=next_lease(), **call.columns("attempt", "audit_trail")
        ):
            offered.append(call.id)
    return offered, ended


def _reason_to_end(call: LiveCall, at: datetime) -> SkillwardError | None:
    if call.sent_at and not call.repeatable:
        return outcome_unknown(msg("The worker was lost after it had begun to send this call."))
    waited_too_long = at - call.created_at > timedelta(seconds=settings.QUEUE_SECONDS)
    if call.attempt >= MOST_WORKERS_LOST or (waited_too_long and call.attempt):
        cause = msg("The workers that ran this call were lost before it ended.")
        return SkillwardError(Code.EXECUTION_FAILED, cause, msg("It is safe to call again."), retryable=True)
    if waited_too_long:
        return unavailable(msg("No worker took this call within {seconds} seconds.", seconds=settings.QUEUE_SECONDS))
    return None


def _erase_payloads(at: datetime) -> None:
    def some(due: Q) -> list[UUID]:
        return list(CallPayload.objects.filter(due).values_list("pk", flat=True)[:_PAYLOADS_A_SWEEP])

    if collected := some(Q(sealed_until__lte=at)):
        CallPayload.objects.filter(pk__in=collected).update(sealed="", sealed_until=None)
    if expired := some(Q(erase_at__lte=at)):
        CallPayload.objects.filter(pk__in=expired, sealed_until=None).delete()
        # A result that may still be collected keeps its sealed copy alone, and its row goes when that does.
        CallPayload.objects.filter(pk__in=expired).update(input="", outcome="", erase_at=F("sealed_until"))

"""Offers again the calls that were lost, ends those that cannot be run again, and erases what has had its time.

Every write is conditional, so two sweepers at once do no harm.
"""

import time
from datetime import datetime, timedelta
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import F, Q

from skills_app.calls.approvals import never_decided
from skills_app.calls.errors import outcome_unknown, unavailable
from skills_app.calls.live import COLUMNS, LiveCall, QueuedCall, now
from skills_app.calls.runtime import Runtime
from skills_app.calls.storage.budgets import erase_old_windows
from skills_app.calls.storage.idempotency import erase_keys
from skills_app.calls.storage.records import StoredCall, end_unheld, next_lease
from skills_app.calls.storage.step_records import abandoned_steps, erase_step_results, wake_workflows
from skills_app.errors import Code, SkillwardError
from skills_app.infra.erasure import finish_emptying_log
from skills_app.messages import msg
from skills_app.models import Call, CallPayload, CallState, Version
from skills_app.models.calls import steps_of

MAX_WORKERS_LOST = 3
_SECONDS_TO_RECONNECT = 3
_CALLS_A_SWEEP = 2000
_ROWS_A_SWEEP = 5000


async def sweep(runtime: Runtime) -> None:
    # While the database was away nobody could renew a lease, so workers get the time to do that first.
    back_for = time.monotonic() - runtime.catalog.database_back_at
    if runtime.catalog.database_unavailable or back_for < settings.LEASE_SECONDS / 3 + _SECONDS_TO_RECONNECT:
        return
    for stored in await runtime.database.run(_take_back_calls, now()):
        runtime.waiters.ended(stored)
    for stored in await runtime.database.run(_end_abandoned_steps):
        runtime.waiters.ended(stored)
    woken = await runtime.database.run(wake_workflows)
    runtime.queue.enqueue_all(woken + await runtime.database.run(_still_queued, now()))
    await runtime.database.run(erase_step_results, _ROWS_A_SWEEP)
    await runtime.database.run(_erase_payloads, now())
    await runtime.database.run(erase_keys, now(), _ROWS_A_SWEEP)
    await runtime.database.run(erase_old_windows, now(), _ROWS_A_SWEEP)
    await runtime.database.run(finish_emptying_log)


def _take_back_calls(at: datetime) -> list[StoredCall]:
    """Queues each silent worker's calls again, and returns those that had to end instead."""
    overdue = Call.objects.filter(lease_until__lte=at).order_by("lease_until")
    ended = []
    for row in list(overdue.exclude(_may_wait_on(at)).values(*COLUMNS)[:_CALLS_A_SWEEP]):
        call = LiveCall(**row)
        # The lease is part of the condition: a worker that has just renewed it, or marked a write, keeps its call.
        unchanged = overdue.filter(pk=call.id, state=call.state, attempt=call.attempt, sent_at=call.sent_at)
        if call.state == CallState.RUNNING:
            call.attempt += 1
            call.note("lease", "failed")
        if error := _reason_to_end(call, at):
            ended.append(end_unheld(call, error.as_body(), unchanged))
        else:
            unchanged.update(state=CallState.QUEUED, **call.columns("attempt", "audit_trail"))
    return list(filter(None, ended))


def _end_abandoned_steps() -> list[StoredCall]:
    cause = msg("The call that this was a step of has ended.")
    error, ended = SkillwardError(Code.CANCELLED, cause, msg("See how that call ended.")), []
    for row in list(abandoned_steps().values(*COLUMNS)[:_CALLS_A_SWEEP]):
        call = LiveCall(**row)
        outcome = (outcome_unknown(cause) if call.sent_at and not steps_of(call.id).exists() else error).as_body()
        ended.append(end_unheld(call, outcome, Call.objects.filter(state=call.state, attempt=call.attempt)))
    return list(filter(None, ended))


def _may_wait_on(at: datetime) -> Q:
    earliest = at - timedelta(seconds=settings.QUEUE_SECONDS)
    recent = Q(created_at__gte=earliest) | Q(decided_at__gte=earliest) | Q(resumed_at__gte=earliest)
    return Q(state=CallState.QUEUED) & recent


def _still_queued(at: datetime) -> list[QueuedCall]:
    """Their messages may be lost, or with a worker that is gone. A step is taken up by its workflow instead."""
    overdue = Call.objects.filter(_may_wait_on(at), lease_until__lte=at, step=None).order_by("lease_until")
    rows = list(overdue.values_list("id", "skill_name", "skill_version")[:_CALLS_A_SWEEP])
    if rows:
        # One that a worker is claiming right now is left alone, so that the two never wait for each other.
        with transaction.atomic():
            free = overdue.filter(pk__in=[row[0] for row in rows]).select_for_update(skip_locked=True)
            Call.objects.filter(pk__in=list(free.values_list("pk", flat=True))).update(lease_until=next_lease())
    return [QueuedCall(str(call_id), name, number) for call_id, name, number in rows]


def _reason_to_end(call: LiveCall, at: datetime) -> SkillwardError | None:
    if call.state == CallState.AWAITING_APPROVAL:
        call.note("approval", "failed", (at - call.created_at).total_seconds())
        return never_decided()
    if call.sent_at and not call.repeatable:
        return outcome_unknown(msg("The worker was lost after it had begun to send this call."))
    waited_too_long = at - call.released_at > timedelta(seconds=settings.QUEUE_SECONDS)
    # A fallback is not run again by itself: its parent is, or is in doubt with it.
    if (call.parent_id and call.step is None) or call.attempt >= MAX_WORKERS_LOST or (waited_too_long and call.attempt):
        cause = msg("The workers that ran this call were lost before it ended.")
        return SkillwardError(Code.EXECUTION_FAILED, cause, msg("It is safe to call again."), retryable=True)
    if waited_too_long:
        return unavailable(msg("No worker took this call within {seconds} seconds.", seconds=settings.QUEUE_SECONDS))
    return None


def _erase_payloads(at: datetime) -> None:
    def some(due: Q) -> list[UUID]:
        return list(CallPayload.objects.filter(due).values_list("pk", flat=True)[:_ROWS_A_SWEEP])

    if collected := some(Q(sealed_until__lte=at)):
        CallPayload.objects.filter(pk__in=collected).update(sealed="", sealed_until=None)
    if expired := some(Q(erase_at__lte=at)):
        CallPayload.objects.filter(pk__in=expired, sealed_until=None).delete()
        # A result that may still be collected keeps its sealed copy alone, and its row goes when that does.
        CallPayload.objects.filter(pk__in=expired).update(input="", outcome="", erase_at=F("sealed_until"))


def doubt_restored_writes() -> int:
    """A write that was unfinished in a backup may have been sent since. The next sweep ends each as unknown."""
    writes = Call.objects.filter(lease_until__isnull=False).exclude(_certain_to_be_harmless())
    return writes.update(state=CallState.RUNNING, repeatable=False, sent_at=now(), lease_until=now())


def _certain_to_be_harmless() -> Q:
    """A call that can be repeated may still have gone to a fallback skill, or have steps, that write."""
    falling_back = Version.objects.filter(document__contains='"fallback_strategy":{')
    calling = Version.objects.filter(inherited__isnull=False)
    writing = [version.digest for version in calling if not version.manifest.execution.read_only]
    return Q(repeatable=True) & ~Q(digest__in=falling_back.values("digest")) & ~Q(digest__in=writing)

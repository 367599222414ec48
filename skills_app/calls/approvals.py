"""Calls that await approval, and what happens when a person decides or the deadline passes."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import QuerySet

from policies.rules import Verdict
from skills_app.calls.live import LiveCall, now
from skills_app.calls.runtime import Runtime
from skills_app.calls.storage.records import StoredCall, end_unclaimed, next_lease
from skills_app.calls.storage.step_records import wake_workflows
from skills_app.errors import Code, SkillwardError
from skills_app.formats.durations import duration_in_words
from skills_app.messages import joined, msg
from skills_app.models import Call, CallState
from skills_app.models.calls import AWAITING, has_steps, steps_of


def approval_deadline() -> datetime:
    return now() + timedelta(seconds=settings.APPROVAL_SECONDS)


def undecided() -> QuerySet[Call]:
    return Call.objects.filter(AWAITING, ~has_steps(), lease_until__gt=now())


def waiting_steps(workflow: Call) -> list[Call]:
    """Returns the workflow's steps that need a person's decision, including the steps of nested workflows."""
    return [each for step in steps_of(workflow.pk).filter(AWAITING) for each in waiting_steps(step) or [step]]


def holding_rule_names(call_id: str) -> set[str]:
    """Returns the names of the rules that hold a call or, for a workflow, its steps."""
    held = (each for call in Call.objects.filter(AWAITING, pk=call_id) for each in waiting_steps(call) or [call])
    return {name for call in held for name, verdict in call.rules.items() if verdict == Verdict.HELD}


def decide(call: LiveCall, decider: str, *, approve: bool, comment: str) -> StoredCall | None:
    """Approves or rejects a call, or returns None if it is not waiting. Call this inside a transaction."""
    waited = (now() - call.created_at).total_seconds()
    call.decided_at, call.decided_by = now(), decider
    call.note("approval", "ok" if approve else "failed", waited)
    if not undecided().filter(pk=call.id).update(**call.columns("decided_at", "decided_by", "audit_trail")):
        return None
    if not approve:
        cause = joined((msg("A person rejected this call."), comment))
        error = SkillwardError(Code.APPROVAL_DENIED, cause, msg("Do not send it again. Tell the user why."))
        return end_unclaimed(call, error.as_body(), Call.objects.all())
    call.state, call.lease_until = CallState.QUEUED.value, next_lease()
    Call.objects.filter(pk=call.id).update(**call.columns("state", "lease_until"), alerted=False)
    return StoredCall(call, None)


async def announce_decision(runtime: Runtime, stored: StoredCall) -> None:
    """Wakes the worker or the caller once a decision is committed. Otherwise they would find it later, by polling."""
    if stored.outcome is not None:
        runtime.waiters.ended(stored)
    elif stored.call.step is None:
        runtime.queue.enqueue(stored.call)
    if stored.call.step is not None:
        runtime.queue.enqueue_all(await runtime.database.run(wake_workflows))


def approval_expired() -> SkillwardError:
    cause = msg("Nobody approved this call within {time}.", time=duration_in_words(settings.APPROVAL_SECONDS))
    return SkillwardError(Code.APPROVAL_DENIED, cause, msg("Tell the user. Send it again only if they still want it."))

"""Stores a workflow's progress, so that it can resume after an approval, or on another worker."""

from datetime import timedelta
from uuid import UUID

from django.conf import settings
from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery

from skills_app.calls.live import LiveCall, QueuedCall, now
from skills_app.calls.storage.records import StoredCall, finish_calls, next_lease, read_calls, update_held
from skills_app.formats.jsontext import from_json, to_json
from skills_app.infra.encryption import decrypt, encrypt
from skills_app.infra.rows import Row, insert_rows
from skills_app.models import Call, CallState, StepResult
from skills_app.models.calls import AWAITING, UNFINISHED, steps_of
from skills_app.runners.base import StepOutput

# A workflow waits this much longer than its step, so that the step's deadline comes first and wakes the workflow.
_WORKFLOW_GRACE = timedelta(minutes=5)


def encrypted_output(call: LiveCall, output: StepOutput) -> Row:
    return {"call_id": call.id, "sealed": encrypt(to_json(vars(output)))}


def finish_steps(items: list[tuple[LiveCall, Row, Row]]) -> list[bool]:
    """Ends each step and stores its output in the same transaction."""
    held = finish_calls([(call, payload) for call, payload, _ in items])
    insert_rows(StepResult, [output for (*_, output), is_held in zip(items, held, strict=True) if is_held])
    return held


def find_step(parent_id: UUID, number: int) -> tuple[StoredCall, StepOutput | None] | None:
    if (call_id := Call.objects.filter(parent_id=parent_id, step=number).values_list("pk", flat=True).first()) is None:
        return None
    stored, kept = read_calls([call_id])[call_id], StepResult.objects.filter(pk=call_id).first()
    return stored, StepOutput(**from_json(decrypt(kept.sealed))) if kept else None


def park_calls(calls: list[LiveCall]) -> list[bool]:
    """Stores that the calls await approval. A call not already in that state is a workflow, waiting for a step."""
    for call in calls:
        if call.state != CallState.AWAITING_APPROVAL:
            call.state = CallState.AWAITING_APPROVAL.value
            call.lease_until = now() + timedelta(seconds=settings.APPROVAL_SECONDS) + _WORKFLOW_GRACE
    return update_held(calls, "state", "lease_until", "audit_trail", "rules", "holds", "waiting_for")


def queue_again(workflows: list[LiveCall]) -> list[bool]:
    """Gives up running workflows between their steps. The new attempt number stops any late write by this worker."""
    queued = []
    for call in workflows:
        held = Call.objects.filter(pk=call.id, attempt=call.attempt, state=CallState.RUNNING)
        changes = {"state": CallState.QUEUED, "attempt": call.attempt + 1, "lease_until": next_lease()}
        queued.append(bool(held.update(**changes, **call.columns("audit_trail", "rules"))))
    return queued


def at_next_steps(queued_calls: list[QueuedCall]) -> list[QueuedCall]:
    """Names each workflow's queued step in its message, so that the message goes to a worker that can run the step."""
    found = {each.call_id: each for each in queued_calls}
    outermost_of = {UUID(call_id): call_id for call_id in found}
    while outermost_of:
        steps = Call.objects.filter(parent_id__in=outermost_of, step__isnull=False, state=CallState.QUEUED)
        rows = steps.order_by("-step").values_list("pk", "parent_id", "skill_name", "skill_version")
        parents, outermost_of = outermost_of, {}
        for pk, parent_id, name, number in rows:
            outermost_of[pk] = call_id = parents[parent_id]
            found[call_id] = QueuedCall(call_id, name, number, names_step=True)
    return list(found.values())


def wake_workflows() -> list[QueuedCall]:
    """Marks as queued the workflows whose step was decided. Returns the outermost, which run the nested ones."""
    decided = steps_of(OuterRef("pk")).filter(state__in=(CallState.QUEUED, CallState.FAILED))
    due, queued_calls = Call.objects.filter(AWAITING, Exists(decided)).order_by(), []
    while rows := list(due.values_list("pk", "step", "skill_name", "skill_version")):
        for pk, step, name, number in rows:
            queued = {"state": CallState.QUEUED, "lease_until": next_lease(), "resumed_at": now()}
            if Call.objects.filter(AWAITING, pk=pk).update(**queued) and step is None:
                queued_calls.append(QueuedCall(str(pk), name, number))
    return at_next_steps(queued_calls)


def abandoned_steps() -> QuerySet[Call]:
    unstarted = UNFINISHED & Q(state__in=(CallState.QUEUED, CallState.AWAITING_APPROVAL))
    return Call.objects.filter(unstarted, step__isnull=False, parent__ended_at__isnull=False).order_by("lease_until")


def erase_step_results(max_rows: int) -> None:
    # This is a subquery because, without statistics, PostgreSQL may read every call for a join.
    workflow_end = Subquery(Call.objects.filter(pk=OuterRef("call_id")).order_by().values("parent__ended_at"))
    over = StepResult.objects.alias(workflow_end=workflow_end).filter(workflow_end__isnull=False)
    if ids := list(over.values_list("pk", flat=True)[:max_rows]):
        StepResult.objects.filter(pk__in=ids).delete()

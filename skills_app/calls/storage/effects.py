"""Adds to a failed call's error which of its steps have written, so that the agent does not send it again."""

from collections.abc import Iterator
from typing import Any
from uuid import UUID

from skills_app.calls.live import Outcome
from skills_app.errors import Code, SkillwardError
from skills_app.manifests.steps import Step
from skills_app.messages import as_sentence, msg
from skills_app.models import Call, CallState, Settlement
from skills_app.models.calls import steps_of


def effects_of(call_id: UUID) -> Iterator[tuple[Call, bool | None]]:
    """Yields each step that wrote (with True) or may have written (with None), including nested steps."""
    for step in steps_of(call_id).exclude(sent_at=None):
        if step.state == CallState.SUCCEEDED or step.settlement == Settlement.TOOK_EFFECT:
            yield step, True
        elif steps_of(step.pk).exists():
            yield from effects_of(step.pk)
        elif step.error_code in (Code.OUTPUT_INVALID, Code.RESULT_WITHHELD):
            yield step, True  # The upstream accepted the write, and only its reply was unusable or withheld.
        elif not step.ended_at or (step.ran and (step.status_code or 0) >= 500):
            yield step, None


def with_effects(call_id: UUID, outcome: Outcome) -> Outcome:
    if not (found := list(effects_of(call_id))):
        return outcome
    effects: list[dict[str, Any]] = [
        {"step": step.step, "skill": step.skill_name, "call_id": str(step.pk), "took_effect": known}
        | ({} if known else {"idempotency_key": str(step.pk)})
        for step, known in found
    ]
    error = SkillwardError.from_body(outcome)
    error.details = [detail for detail in error.details if "took_effect" not in detail] + effects
    error.retryable, error.retry_after = False, None
    done, unsure = (
        ", ".join(str(Step(each["step"], each["skill"])) for each in effects if each["took_effect"] is known)
        for known in (True, None)
    )
    error.message = as_sentence(error.message)
    if done:
        error.message = msg("{cause} What had taken effect: {steps}.", cause=error.message, steps=done)
        error.suggestion = msg("Do not run it again, which would repeat that. Tell the user what was and was not done.")
    if unsure and error.code is not Code.OUTCOME_UNKNOWN:
        error.message = msg("{cause} What may have taken effect: {steps}.", cause=error.message, steps=unsure)
        error.suggestion = msg("Do not run it again. Tell the user that it is uncertain what was done.")
    if any(step.is_unsettled or not step.ended_at for step, _ in found):
        error.code, error.status = Code.OUTCOME_UNKNOWN, Code.OUTCOME_UNKNOWN.status
    elif error.status == 503:  # A 503 would promise that nothing was sent.
        error.code, error.status = Code.UPSTREAM_ERROR, Code.UPSTREAM_ERROR.status
    return error.as_body()

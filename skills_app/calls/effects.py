"""A failed call whose steps have written must say so, and must not invite being sent again."""

from collections.abc import Iterator
from typing import Any
from uuid import UUID

from skills_app.calls.live import Outcome
from skills_app.contracts.steps import Step
from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg
from skills_app.models import CallState, Settlement
from skills_app.models.calls import steps_of


def effects_of(call_id: UUID) -> Iterator[dict[str, Any]]:
    """Its writing steps, with `took_effect` true, or null where that is not known."""
    for step in steps_of(call_id).exclude(sent_at=None):
        facts = {"step": step.step, "skill": step.skill_name, "call_id": str(step.pk)}
        if step.state == CallState.SUCCEEDED or step.settlement == Settlement.TOOK_EFFECT:
            yield facts | {"took_effect": True}
        elif inner := list(effects_of(step.pk)):
            yield from inner
        elif (step.is_unsettled or not step.ended_at) and not steps_of(step.pk).exists():
            yield facts | {"took_effect": None}


def with_effects(call_id: UUID, outcome: Outcome) -> Outcome:
    if not (effects := list(effects_of(call_id))):
        return outcome
    error = SkillwardError.from_body(outcome)
    error.details = [detail for detail in error.details if "took_effect" not in detail] + effects
    error.retryable, error.retry_after = False, None
    done, unsure = (
        ", ".join(str(Step(each["step"], each["skill"])) for each in effects if each["took_effect"] is known)
        for known in (True, None)
    )
    if done:
        error.message = msg("{cause} What had taken effect: {steps}.", cause=error.message, steps=done)
        error.suggestion = msg("Do not run it again, which would repeat that. Tell the user what was and was not done.")
    if unsure and error.code is not Code.OUTCOME_UNKNOWN:
        error.code, error.status = Code.OUTCOME_UNKNOWN, Code.OUTCOME_UNKNOWN.status
        error.message = msg("{cause} What may have taken effect: {steps}.", cause=error.message, steps=unsure)
        error.suggestion = msg("Do not run it again. Tell the user that it is uncertain what was done.")
    elif error.status == 503:  # That would say that nothing was sent.
        error.code, error.status = Code.UPSTREAM_ERROR, Code.UPSTREAM_ERROR.status
    return error.as_body()

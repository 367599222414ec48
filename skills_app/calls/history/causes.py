"""Says why a call failed, in words that an owner can act on. It reads only the record, so it quotes no payload."""

from typing import Any

from skills_app.errors import Code
from skills_app.manifests.steps import Step
from skills_app.messages import joined, listed, msg
from skills_app.models import Call
from skills_app.models.calls import steps_of
from skills_app.stats.totals import DEGRADED, GUARANTEES_STAGE, STEP_UNAVAILABLE, STEP_UNAVAILABLE_KEY

_BY_CODE: dict[str, str] = {
    Code.BAD_REQUEST: msg("Refused: the request could not be read."),
    Code.VALIDATION_FAILED: msg("Refused: the input does not fit the contract."),
    Code.UPSTREAM_REJECTED: msg("The upstream turned the arguments down."),
    Code.UNAUTHENTICATED: msg("Refused: the agent's key was no longer valid."),
    Code.CONSENT_REQUIRED: msg("Refused: the end user has not given the consent that it needs."),
    Code.CONNECTION_REQUIRED: msg("Refused: the end user must connect their account at the upstream."),
    Code.POLICY_DENIED: msg("Refused by a rule."),
    Code.RESULT_WITHHELD: msg("It ran, and a rule withheld its result."),
    Code.APPROVAL_DENIED: msg("It was not approved."),
    Code.FORBIDDEN: msg("Refused: the agent may not do this."),
    Code.USER_INACTIVE: msg("Refused: the end user is deactivated."),
    Code.SKILL_NOT_FOUND: msg("Refused: no version of this skill is open to this agent and user."),
    Code.STALE: msg("Refused: the skill had changed since the call was accepted."),
    Code.IN_PROGRESS: msg("Refused: a call with the same idempotency key was still running."),
    Code.CANCELLED: msg("Its agent cancelled it."),
    Code.SKILL_DISABLED: msg("Refused: the skill was switched off, or this version is inactive."),
    Code.TOO_LARGE: msg("Refused: it was too large."),
    Code.IDEMPOTENCY_MISMATCH: msg("Refused: its idempotency key had been used for another input."),
    Code.THROTTLED: msg("Refused: there were too many calls."),
    Code.BUDGET_EXCEEDED: msg("Refused: it would have gone over a budget."),
    Code.RATE_LIMIT_EXCEEDED: msg(
        "The upstream's own rate limit refused it. Send fewer calls, or ask for a higher limit."
    ),
    Code.NOT_CONFIGURED: msg("Not sent: a destination or a variable that it needs is missing."),
    Code.EXECUTION_FAILED: msg("The skill failed while it ran."),
    Code.NETWORK_ERROR: msg("The upstream could not be reached. Ask its team whether it is down, or has moved."),
    Code.UPSTREAM_ERROR: msg("The upstream answered with an error."),
    Code.OUTPUT_INVALID: msg("The upstream's answer does not fit the contract. An author must correct one of the two."),
    Code.OUTCOME_UNKNOWN: msg("It was sent, and no answer came."),
    Code.CIRCUIT_OPEN: msg("Not sent: the circuit breaker was open."),
    Code.UNAVAILABLE: msg("Skillward could not take it just then."),
    Code.TIMEOUT: msg("It ran out of time. Raise the timeout, or ask the upstream's team why it is slow."),
    DEGRADED: msg("The skill could not answer, so its fallback did."),
    STEP_UNAVAILABLE: msg("One of its steps could not be called."),
}
_CREDENTIAL = msg(
    "Our credential was refused. An operator must renew it, or an author must add one if the skill has none."
)
_BY_UPSTREAM_STATUS = {
    401: _CREDENTIAL,
    407: _CREDENTIAL,
    402: msg("The upstream asks for payment. Check the plan that the credential belongs to."),
    403: msg("The upstream does not permit this. Check what our credential is allowed to do there."),
    404: msg("The upstream found nothing there. If most calls get this, the skill's address is out of date."),
}
_BY_STEP_REFUSAL: dict[str, str] = {
    Code.SKILL_DISABLED: msg("It was switched off, or had no active version."),
    Code.SKILL_NOT_FOUND: msg("It had no version in the step's range that is released to this user."),
    Code.STALE: msg("It has gained a side effect, a consent or a connection since the workflow was reviewed."),
    Code.TOO_LARGE: msg("The workflow has too many steps, or too many levels of them."),
}


def error_in_words(code: str) -> str:
    return _BY_CODE.get(code, msg("It failed."))


def failure_in_words(stage: dict[str, Any]) -> str:
    """Describes a failed stage of a call's audit trail, or returns "" if the stage holds no cause."""
    code, status = stage.get("error_code"), stage.get("upstream_status")
    if not code:
        return ""
    if "broken" in stage:
        return msg("The result broke these guarantees: {names}.", names=listed(stage["broken"]))
    if "exception" in stage:
        raised = joined((stage["exception"], stage["raised_at"] and f"({stage['raised_at']})"))
        return msg("Its code raised {it}. Its author must correct that.", it=raised)
    if status is None:
        return error_in_words(code)
    if code in (Code.RATE_LIMIT_EXCEEDED, Code.CONNECTION_REQUIRED):
        meaning = error_in_words(code)
    elif status >= 500:
        meaning = msg("The fault is at the upstream, so tell its team.")
    elif 300 <= status < 400:
        meaning = msg("It sent the call elsewhere. It may have moved, or may want a credential to sign in with.")
    else:
        meaning = _BY_UPSTREAM_STATUS.get(status, error_in_words(code))
    return joined((msg("The upstream answered {status}.", status=status), meaning))


def last_failure(call: Call) -> dict[str, Any]:
    """Returns the stage that explains the call's failure, or {} if its error code says all that is known."""
    of_output = ("validate_output", GUARANTEES_STAGE)
    stages = [stage for stage in call.audit_trail if stage["step"] in ("run", "check_steps", *of_output)]
    stage = stages[-1] if stages and stages[-1]["status"] == "failed" else {}
    return stage | {"error_code": Code.OUTPUT_INVALID.value} if stage.get("step") in of_output else stage


def cause_of(call: Call, *, follows_steps: bool = True) -> str:
    """Returns why the call failed or fell back, or "". Following a workflow to its failed step takes a query."""
    stage = last_failure(call)
    if call.fallback.get("strategy") == "step":
        return msg("Its step {skill} could not answer, so a fallback did.", skill=call.fallback["skill_name"])
    if call.degraded:
        was_run = any(each["step"] == "run" for each in call.audit_trail)
        return failure_in_words(stage) or error_in_words("" if was_run else Code.CIRCUIT_OPEN)
    if not call.error_code:
        return ""
    if "failed_step" in stage:
        return _cause_at_step(call, stage, follows_steps)
    # A call can be refused between its attempts, and the last attempt's failure is then not the cause.
    is_current = call.error_code in (stage.get("error_code"), Code.OUTCOME_UNKNOWN)
    return (failure_in_words(stage) if is_current else "") or error_in_words(call.error_code)


def _cause_at_step(call: Call, stage: dict[str, Any], follows_steps: bool) -> str:
    step = Step(stage["failed_step"], stage["skill"])
    if stage["step"] == "check_steps":
        not_granted = msg("{agent} had no grant on it.", agent=call.agent_name)
        why = _BY_STEP_REFUSAL.get(stage["error_code"], "") if STEP_UNAVAILABLE_KEY in stage else not_granted
        return joined((msg("Nothing ran, because {step} could not be called.", step=step), why))
    if not follows_steps:
        return msg("It stopped at {step}. {cause}", step=step, cause=error_in_words(call.error_code))
    child = steps_of(call.pk).filter(step=step.number).last()
    if child is None:
        why = msg("Its input could not be put together, or the skill may not call it.")
    elif child.error_code == Code.VALIDATION_FAILED and call.error_code != Code.VALIDATION_FAILED:
        fields = ", ".join(child.invalid_fields)
        why = msg(
            "It refused the input that the workflow gave it ({fields}). An author must correct that step.",
            fields=fields,
        )
    else:
        why = cause_of(child)
    return msg("It stopped at {step}. {cause}", step=step, cause=why)

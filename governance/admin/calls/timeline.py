"""A one-sentence summary of a call, and the timeline bars for its stages and for the calls in its context."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from django.utils.translation import gettext_lazy as _

from skills_app.errors import Code
from skills_app.models import Call, CallKind, CallState

_STAGES = {
    "authenticate": _("Authenticate"),
    "read_request": _("Read the request"),
    "check_idempotency": _("Check the idempotency key"),
    "check_parents": _("Check its parents"),
    "resolve_version": _("Choose the version"),
    "validate_input": _("Validate the input"),
    "check_consent": _("Check consent"),
    "check_rules": _("Apply the rules"),
    "check_steps": _("Check its steps"),
    "check_destination": _("Check the destination"),
    "check_rates": _("Check rate limits"),
    "check_budgets": _("Check budgets"),
    "check_breaker": _("Check the breaker"),
    "check_capacity": _("Check capacity"),
    "check_review": _("Check the fallback's review"),
    "accept": _("Accept"),
    "approval": _("Wait for approval"),
    "claim": _("Wait for a worker"),
    "check_again": _("Check again"),
    "estimate": _("Estimate"),
    "dry_run": _("Dry run"),
    "validate_output": _("Validate the output"),
    "redact": _("Redact"),
    "fall_back": _("Fall back"),
    "lease": _("Lose its worker"),
    "cancel": _("Cancel"),
    "record": _("Write the record"),
}
_STATUSES = {
    "ok": (None, "info"),
    "failed": (_("failed"), "bad"),
    "waiting": (_("waiting"), "warn"),
    "skipped": (_("skipped"), "plain"),
}
_ERROR_SUMMARIES = {
    Code.BAD_REQUEST: _("Refused: the request could not be read."),
    Code.VALIDATION_FAILED: _("Refused: the input does not fit the contract."),
    Code.UPSTREAM_REJECTED: _("The upstream turned the arguments down."),
    Code.UNAUTHENTICATED: _("Refused: the agent's key was no longer valid."),
    Code.CONSENT_REQUIRED: _("Refused: the end user has not given the consent that it needs."),
    Code.POLICY_DENIED: _("Refused by a rule."),
    Code.APPROVAL_DENIED: _("It was not approved."),
    Code.FORBIDDEN: _("Refused: the agent may not do this."),
    Code.USER_INACTIVE: _("Refused: the end user is deactivated."),
    Code.SKILL_NOT_FOUND: _("Refused: no version of this skill is open to this agent and user."),
    Code.STALE: _("Refused: the skill had changed since the call was accepted."),
    Code.IN_PROGRESS: _("Refused: a call with the same idempotency key was still running."),
    Code.CANCELLED: _("Its agent cancelled it."),
    Code.SKILL_DISABLED: _("Refused: the skill was switched off, or this version is inactive."),
    Code.TOO_LARGE: _("Refused: it was too large."),
    Code.IDEMPOTENCY_MISMATCH: _("Refused: its idempotency key had been used for another input."),
    Code.THROTTLED: _("Refused: there were too many calls."),
    Code.BUDGET_EXCEEDED: _("Refused: it would have gone over a budget."),
    Code.RATE_LIMIT_EXCEEDED: _("The upstream's own rate limit refused it."),
    Code.NOT_CONFIGURED: _("Not sent: a destination or a variable that it needs is missing."),
    Code.EXECUTION_FAILED: _("The skill failed while it ran."),
    Code.NETWORK_ERROR: _("The upstream could not be reached."),
    Code.UPSTREAM_ERROR: _("The upstream answered with an error."),
    Code.OUTPUT_INVALID: _("The upstream's answer does not fit the contract."),
    Code.OUTCOME_UNKNOWN: _("It was sent, and nobody knows whether it took effect."),
    Code.CIRCUIT_OPEN: _("Not sent: the circuit breaker was open."),
    Code.UNAVAILABLE: _("Skillward could not take it just then."),
    Code.TIMEOUT: _("It ran out of time."),
}
_STATE_SUMMARIES = {
    CallState.AWAITING_APPROVAL.value: _("It waits for a person's approval."),
    CallState.QUEUED.value: _("It waits for a worker."),
    CallState.RUNNING.value: _("It is running."),
}


def summary_of(call: Call) -> tuple[Any, str]:
    """Returns a sentence about the call, and its tone. The sentence quotes no payload, so anyone may read it."""
    if call.status_code is None:
        return _STATE_SUMMARIES[call.state], "info"
    made_steps = any(stage["step"].startswith("step ") for stage in call.audit_trail)
    if made_steps and call.sent_at and call.error_code not in ("", Code.OUTCOME_UNKNOWN):
        return _("It stopped part of the way, and a write may have taken effect."), "bad"
    if call.error_code:
        return _ERROR_SUMMARIES.get(Code(call.error_code), _("It failed.")), "warn" if call.status_code < 500 else "bad"
    if call.degraded:
        return _("The skill could not answer, so its fallback did."), "warn"
    return _("The dry run passed. Nothing was sent.") if call.kind == CallKind.DRY_RUN else _("It succeeded."), "good"


class Span(NamedTuple):
    subject: Any
    duration_ms: float | None
    tone: str
    status: Any
    # The bar's position, as percentages of the timeline's width.
    left: float
    width: float


def _bar_positions(times: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    total = max((start + length for start, length in times), default=0) or 1
    return [(100 * start / total, 100 * length / total) for start, length in times]


def stage_spans(call: Call) -> list[Span]:
    positions = _bar_positions([(stage.get("start_ms", 0), stage["duration_ms"]) for stage in call.audit_trail])
    spans, attempts = [], 0
    for stage, position in zip(call.audit_trail, positions, strict=True):
        label, (status, tone) = _STAGES.get(stage["step"], stage["step"]), _STATUSES[stage["status"]]
        if stage["step"] == "run":
            label = _("Attempt %(number)s") % {"number": (attempts := attempts + 1)}
        elif step := re.fullmatch(r"step (?P<number>\d+) \((?P<skill>.*)\)", stage["step"]):
            label = _("Step %(number)s: %(skill)s") % step.groupdict()
        spans.append(Span(label, stage["duration_ms"], tone, status, *position))
    return spans


def context_spans(calls: list[Call]) -> list[Span]:
    """Returns a timeline bar for each call. The calls must be sorted oldest first."""
    times = [((call.created_at - calls[0].created_at).total_seconds() * 1000, call.duration_ms or 0) for call in calls]
    positions = zip(calls, _bar_positions(times), strict=True)
    return [Span(call, call.duration_ms, summary_of(call)[1], None, *position) for call, position in positions]

"""A one-sentence summary of a call, and the timeline bars for its stages and for the calls in its context."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from django.utils.translation import gettext_lazy as _

from skills_app.calls.history.causes import cause_of, error_in_words, failure_in_words, last_failure
from skills_app.calls.storage.effects import effects_of
from skills_app.errors import Code
from skills_app.manifests.steps import Step
from skills_app.messages import joined, listed, msg
from skills_app.models import Call, CallKind, CallState, Settlement
from skills_app.models.calls import steps_of
from skills_app.stats.totals import DEGRADED, broken_guarantees

_STAGES = {
    "authenticate": _("Authenticate"),
    "read_request": _("Read the request"),
    "check_idempotency": _("Check the idempotency key"),
    "check_parents": _("Check its parents"),
    "resolve_version": _("Choose the version"),
    "validate_input": _("Validate the input"),
    "check_consent": _("Check consent"),
    "check_connection": _("Check the user's connection"),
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
    "check_guarantees": _("Check the guarantees"),
    "redact": _("Redact"),
    "ask_client": _("Wait for the user's answer"),
    "ask_checkers": _("Ask the checkers"),
    "check_result": _("Apply the result rules"),
    "fall_back": _("Fall back"),
    "hand_over": _("Hand over to another worker"),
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
_STATE_SUMMARIES = {
    CallState.AWAITING_APPROVAL.value: _("It waits for a person's approval."),
    CallState.QUEUED.value: _("It waits for a worker."),
    CallState.RUNNING.value: _("It is running."),
}


def summary_of(call: Call) -> tuple[Any, str]:
    """Returns a sentence about the call, and its tone. The sentence quotes no payload, so anyone may read it."""
    if call.status_code is None:
        return _STATE_SUMMARIES[call.state], "info"
    if call.error_code:
        return joined((cause_of(call), _what_took_effect(call))), tone_of(call)
    if call.degraded:
        return joined((error_in_words(DEGRADED), cause_of(call))), "warn"
    if broken_guarantees(call.audit_trail):
        return joined((failure_in_words(last_failure(call)), msg("Its caller got it all the same."))), "warn"
    return _("The dry run passed. Nothing was sent.") if call.kind == CallKind.DRY_RUN else _("It succeeded."), "good"


def tone_of(call: Call) -> str:
    if call.status_code is None:
        return "info"
    return "bad" if call.status_code >= 500 else "warn" if call.error_code or call.degraded else "good"


def _what_took_effect(call: Call) -> str:
    """Says what is known about a failed call's writes, which a settlement may have added to."""
    if not call.sent_at:
        return ""
    if not steps_of(call.pk).exists():
        if call.error_code == Code.RESULT_WITHHELD:
            return msg("It took effect.")
        if call.settlement:
            return msg("It took effect.") if call.settlement == Settlement.TOOK_EFFECT else msg("It had no effect.")
        return msg("Nobody knows yet whether it took effect.") if call.is_unsettled else ""
    effects = list(effects_of(call.pk))
    done, unsure = (
        listed(Step(step.step or 0, step.skill_name) for step, known in effects if known is wanted)
        for wanted in (True, None)
    )
    sentences = [
        done and msg("What took effect: {steps}.", steps=done),
        unsure and msg("What may have taken effect: {steps}.", steps=unsure),
    ]
    return joined(sentences) or msg("None of its writes took effect.")


class Span(NamedTuple):
    subject: Any
    duration_ms: float | None
    tone: str
    status: Any
    # The bar's position, as percentages of the timeline's width.
    left: float
    width: float
    cause: str = ""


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
        spans.append(
            Span(
                label,
                stage["duration_ms"],
                tone,
                status,
                *position,
                failure_in_words(stage) if stage["step"] == "run" and "failed_step" not in stage else "",
            )
        )
    return spans


def context_spans(calls: list[Call]) -> list[Span]:
    """Returns a timeline bar for each call. The calls must be sorted oldest first."""
    times = [((call.created_at - calls[0].created_at).total_seconds() * 1000, call.duration_ms or 0) for call in calls]
    positions = zip(calls, _bar_positions(times), strict=True)
    return [Span(call, call.duration_ms, tone_of(call), None, *position) for call, position in positions]

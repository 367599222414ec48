"""The errors for a call that a rule stops. They use the rule's own message and suggestion if it has them."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from policies.rules import NO_USER, CompiledRule, Decision, Verdict
from skills_app.errors import Code, SkillwardError
from skills_app.formats.durations import duration_in_words, rough_duration
from skills_app.messages import msg, shorten

# How much of a checker's reason the agent is told.
MAX_REASON_LENGTH = 500
_PER = {"user": msg("for each user"), "agent": msg("for each agent"), "context": msg("in each context")}


def format_amount(amount: Decimal) -> str:
    return f"{amount.normalize():f}"


def describe_limit(rule: CompiledRule) -> str:
    limit = rule.limit
    per = _PER.get(limit.per, msg("in all"))
    return msg(
        "{most} in {window} {per}",
        most=format_amount(limit.max_amount),
        window=duration_in_words(limit.seconds),
        per=per,
    )


def _refusal(code: Code, rule: CompiledRule, cause: str, suggestion: str, **options: Any) -> SkillwardError:
    cause = rule.message or cause
    details = [{"rule": rule.name, "message": cause}]
    named = msg("The rule {rule} refuses this call. {cause}", rule=rule.name, cause=cause)
    return SkillwardError(code, named, rule.suggestion or suggestion, details=details, **options)


def _denied_by(decision: Decision) -> SkillwardError:
    rule = decision.rule
    if decision.cause == NO_USER:
        cause = msg("The rule {rule} needs the user's confirmation, and this call names no user.", rule=rule.name)
        suggestion = msg("Make the call for a user, who can then confirm it.")
        return SkillwardError(Code.POLICY_DENIED, cause, suggestion, details=[{"rule": rule.name, "message": cause}])
    if decision.verdict is Verdict.DENIED:
        suggestion = msg("Do not send the same call again. Tell the user that a rule does not allow it.")
        reason = shorten(decision.cause, MAX_REASON_LENGTH) or msg("It is not allowed.")
        return _refusal(Code.POLICY_DENIED, rule, reason, suggestion)
    cause = msg("The rule {rule} could not be evaluated, so it denies: {why}.", rule=rule.name, why=decision.cause)
    suggestion = msg(
        "If the input is the cause, correct it. Otherwise tell the user that security must check the rule."
    )
    return SkillwardError(Code.POLICY_DENIED, cause, suggestion, details=[{"rule": rule.name, "message": cause}])


def denied(decisions: Sequence[Decision]) -> SkillwardError:
    """Returns one error that lists every denial. Its message prefers a rule that denied to a rule that failed."""
    errors = [_denied_by(decision) for decision in sorted(decisions, key=lambda each: each.verdict is Verdict.FAILED)]
    errors[0].details = [detail for error in errors for detail in error.details]
    return errors[0]


def throttled(wait: float, rule: CompiledRule) -> SkillwardError:
    cause = msg("Calls are limited to {limit}.", limit=describe_limit(rule))
    suggestion = msg("Try again in {wait}.", wait=rough_duration(wait))
    return _refusal(Code.THROTTLED, rule, cause, suggestion, retryable=True, retry_after=math.ceil(wait))


def over_budget(wait: float, rule: CompiledRule, amount: Decimal, spent: Decimal) -> SkillwardError:
    left, fits_later = max(rule.limit.max_amount - spent, Decimal(0)), amount <= rule.limit.max_amount
    cause = msg("The budget is {limit}, and {left} is left.", limit=describe_limit(rule), left=format_amount(left))
    if fits_later:
        suggestion = msg("Spend less, or try again in {wait}.", wait=rough_duration(wait))
    else:
        suggestion = msg("Spend less: this is more than the whole budget.")
    retry = {"retryable": fits_later, "retry_after": max(math.ceil(wait), 1)}
    return _refusal(Code.BUDGET_EXCEEDED, rule, cause, suggestion, **retry)


def approval_too_late(rule: CompiledRule) -> SkillwardError:
    cause = msg("It now needs approval, which a call that has begun cannot wait for.")
    return _refusal(Code.POLICY_DENIED, rule, cause, msg("Tell the user. A new call would wait for approval."))


def approval_not_possible(rule: CompiledRule) -> SkillwardError:
    cause = msg("It needs approval, which a fallback or a Python skill cannot wait for.")
    return _refusal(Code.POLICY_DENIED, rule, cause, msg("Call that skill directly."))

"""What a caller gets in place of a result that a rule withholds."""

from collections.abc import Sequence
from typing import Any

from policies.rules import Decision, Verdict
from skills_app.calls.live import LiveCall, Outcome
from skills_app.errors import Code, SkillwardError
from skills_app.messages import as_sentence, joined, msg


def withheld(call: LiveCall, outcome: Outcome, decisions: Sequence[Decision]) -> Outcome:
    in_order = sorted(decisions, key=lambda decision: decision.verdict is Verdict.FAILED)
    details: list[dict[str, Any]] = [{"rule": each.rule.name, "message": _reason(each)} for each in in_order]
    if outcome["error"]:
        return _without_text(call, outcome, details)
    rule = in_order[0].rule
    cause = msg("The rule {rule} withholds this result. {cause}", rule=rule.name, cause=details[0]["message"])
    return _result_withheld(call, cause, rule.suggestion, details)


def withheld_by_accident(call: LiveCall, outcome: Outcome) -> Outcome:
    """Use it when applying the rules has itself gone wrong."""
    cause = msg("The rules could not be applied to this result, so it is withheld.")
    return _without_text(call, outcome, []) if outcome["error"] else _result_withheld(call, cause, "", [])


def _reason(decision: Decision) -> str:
    if decision.verdict is Verdict.FAILED:
        return msg("It could not be evaluated, so it withholds: {why}.", why=decision.cause)
    return decision.rule.message or decision.cause or msg("The caller may not have it.")


def _result_withheld(call: LiveCall, cause: str, suggestion: str, details: list[dict[str, Any]]) -> Outcome:
    if call.sent_at:
        cause = joined((as_sentence(cause), msg("The call itself succeeded, and its write took effect.")))
        suggestion = joined((msg("Do not send it again, which would repeat the write."), suggestion))
        details = [*details, {"call_id": call.id_text, "took_effect": True}]
    suggestion = suggestion or msg("Do not call again for the same result. Tell the user that a rule withholds it.")
    return SkillwardError(Code.RESULT_WITHHELD, cause, suggestion, details=details).as_body()


def _without_text(call: LiveCall, outcome: Outcome, details: list[dict[str, Any]]) -> Outcome:
    """An error keeps its code and status, which say whether a write may have taken effect, and which gates count."""
    error = SkillwardError.from_body(outcome)
    reason = msg("The rule {rule} withholds the error's text.", rule=details[0]["rule"]) if details else ""
    error.message = joined((msg("The call failed."), reason or msg("The error's text is withheld.")))
    error.details = details + [detail for detail in error.details if "took_effect" in detail]
    if call.sent_at and not error.retryable:
        error.suggestion = msg("Do not send it again before finding out whether it took effect.")
    else:
        error.suggestion = msg("Try again shortly.") if error.retryable else msg("Tell the user that this failed.")
    return error.as_body()

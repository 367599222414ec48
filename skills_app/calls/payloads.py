"""What is stored of a call's input and outcome, and for how long. Making a row also sets its hash on the call."""

import json
from datetime import datetime, timedelta
from typing import Any

from skills_app.calls.live import LiveCall, Outcome
from skills_app.contracts.jsontext import to_json
from skills_app.errors import Code, SkillwardError
from skills_app.infra.encryption import seal, sign, unseal
from skills_app.infra.rows import Row
from skills_app.messages import msg

COLLECTION_TIME = timedelta(minutes=10)


def _kept(call: LiveCall, value: Any) -> tuple[str, str]:
    """The text to store, and the hash that stays on the call's record when the text is gone."""
    text = to_json(value)
    return text if call.retention_seconds else "", sign("payload", text)


def accepted_payload(call: LiveCall, given: dict[str, Any], redacted: Any) -> Row:
    kept, call.input_hash = _kept(call, redacted)
    return {
        "call_id": call.id,
        "input": kept,
        "outcome": "",
        "erase_at": None,
        "sealed": seal(to_json(given)),
        "sealed_until": None,
    }


def ended_payload(call: LiveCall, outcome: Outcome, recorded: Outcome) -> Row:
    """The reply is sealed only where the record could not stand in for it while it may be collected."""
    assert call.ended_at
    retention = timedelta(seconds=call.retention_seconds)
    needs_seal = retention < COLLECTION_TIME or (recorded is not outcome and recorded != outcome)
    kept, call.outcome_hash = _kept(call, recorded)
    return {
        "call_id": call.id,
        "outcome": kept,
        "erase_at": call.ended_at + retention,
        "sealed": seal(to_json(outcome)) if needs_seal else "",
        "sealed_until": call.ended_at + COLLECTION_TIME if needs_seal else None,
    }


def unqueued_payload(call: LiveCall, redacted: Any, outcome: Outcome) -> Row:
    """For a call that ended at admission: a refusal or a dry run."""
    kept, call.input_hash = ("", "") if redacted is None else _kept(call, redacted)
    return ended_payload(call, outcome, outcome) | {"input": kept}


def stored_outcome(sealed: str | None, outcome: str | None, erase_at: datetime | None, at: datetime) -> Outcome:
    if sealed:
        return json.loads(unseal(sealed))
    if outcome and erase_at and at < erase_at:
        return json.loads(outcome)
    return SkillwardError(
        Code.RESULT_EXPIRED,
        msg("This call has ended, and its result is no longer kept."),
        msg("Make a new call only if it is safe for the work to be done again."),
    ).as_body()

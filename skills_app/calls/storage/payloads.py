"""What is stored of a call's input and outcome, and for how long. Making a row also sets its hash on the call."""

from datetime import timedelta
from typing import Any

from skills_app.calls.live import LiveCall, Outcome
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import from_json, to_json
from skills_app.infra.encryption import decrypt, encrypt, sign
from skills_app.infra.rows import Row
from skills_app.messages import msg

# A reply is kept for as long as its key and the cache may give it, if retention allows. It can always be collected.
_MIN_TIME_KEPT, _MAX_TIME_KEPT = timedelta(minutes=10), timedelta(hours=24)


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
        "sealed": encrypt(to_json(given)),
        "sealed_until": None,
        "masks_more": False,
    }


def ended_payload(call: LiveCall, outcome: Outcome, recorded: Outcome) -> Row:
    """The reply is sealed only where the record could not stand in for it while it may be collected."""
    assert call.ended_at
    retention = timedelta(seconds=call.retention_seconds)
    masks_more = recorded is not outcome and recorded != outcome
    needs_encrypted_copy = retention < _MIN_TIME_KEPT or masks_more
    encrypted_until = call.ended_at + min(max(retention, _MIN_TIME_KEPT), _MAX_TIME_KEPT)
    kept, call.outcome_hash = _kept(call, recorded)
    return {
        "call_id": call.id,
        "outcome": kept,
        "erase_at": call.ended_at + retention,
        "sealed": encrypt(to_json(outcome)) if needs_encrypted_copy else "",
        "sealed_until": encrypted_until if needs_encrypted_copy else None,
        "masks_more": masks_more,
    }


def unqueued_payload(call: LiveCall, redacted: Any, outcome: Outcome, recorded: Outcome | None = None) -> Row:
    """For a call that ended at admission: a refusal, a dry run or a cached result."""
    kept, call.input_hash = ("", "") if redacted is None else _kept(call, redacted)
    return ended_payload(call, outcome, recorded or outcome) | {"input": kept}


def stored_outcome(call: LiveCall, sealed: str | None, recorded: str | None) -> Outcome:
    """What the first caller got, or RESULT_EXPIRED. `recorded` is given only if it is the same as that."""
    if text := decrypt(sealed) if sealed else recorded:
        return from_json(text)
    if call.error_code:
        cause = msg("This call ended with {code}, and its reply is no longer kept.", code=call.error_code)
    else:
        cause = msg("This call succeeded, and its result is no longer kept.")
    suggestion = msg("Make a new call only if it is safe for the work to be done again.")
    return SkillwardError(Code.RESULT_EXPIRED, cause, suggestion).as_body()

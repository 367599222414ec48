"""Builds the `CallPayload` row for a call's input and outcome. Building a row also sets its hash on the call."""

from datetime import timedelta
from typing import Any

import msgspec

from skills_app.calls.live import LiveCall, Outcome
from skills_app.calls.storage.samples import input_to_store, outcome_to_store
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import checked_to_json, from_json
from skills_app.formats.known_json import input_to_json
from skills_app.infra.encryption import decrypt, encrypt, sign_text
from skills_app.infra.large_payloads import LARGE_BYTES
from skills_app.infra.rows import Row
from skills_app.messages import msg

# A reply can always be collected for 10 minutes. Retention extends that up to the life of idempotency keys and caches.
MIN_TIME_KEPT, _MAX_TIME_KEPT = timedelta(minutes=10), timedelta(hours=24)


def _text_and_hash(call: LiveCall, encoded: bytes) -> tuple[str, str]:
    """Returns the text to store, and the hash that stays on the call's record after the text is erased."""
    text = encoded.decode()
    return text if call.retention_seconds else "", sign_text("payload", text)


def accepted_payload(call: LiveCall, given: dict[str, Any], redacted: Any) -> Row:
    kept, call.input_hash = _text_and_hash(call, input_to_json(redacted))
    return {
        "call_id": call.id,
        "input": kept,
        "outcome": "",
        "erase_at": None,
        "sealed": encrypt(input_to_json(given)),
        "sealed_until": None,
        "masks_more": False,
    }


def ended_payload(call: LiveCall, outcome: Outcome, recorded: Outcome) -> Row:
    """Builds an ended call's row. It adds an encrypted reply if the recorded copy masks more or expires too soon."""
    assert call.ended_at
    retention = timedelta(seconds=call.retention_seconds)
    masks_more = recorded is not outcome and recorded != outcome
    needs_encrypted_copy = retention < MIN_TIME_KEPT or masks_more
    encrypted_until = call.ended_at + min(max(retention, MIN_TIME_KEPT), _MAX_TIME_KEPT)
    kept, call.outcome_hash = _text_and_hash(call, checked_to_json(recorded))
    return {
        "call_id": call.id,
        "outcome": kept,
        "erase_at": call.ended_at + retention,
        "sealed": encrypt(checked_to_json(outcome)) if needs_encrypted_copy else "",
        "sealed_until": encrypted_until if needs_encrypted_copy else None,
        "masks_more": masks_more,
    }


def unqueued_payload(call: LiveCall, redacted: Any, outcome: Outcome, recorded: Outcome | None = None) -> Row:
    """Builds the row of a call that ended at admission: a refusal, a dry run or a static fallback."""
    kept, call.input_hash = "", ""
    if redacted is not None:
        kept, call.input_hash = _text_and_hash(call, checked_to_json(input_to_store(redacted)))
    if not call.fallback:  # A fallback's result can be collected like any other, and its caller cannot make it larger.
        outcome = outcome_to_store(outcome)
    return ended_payload(call, outcome, recorded or outcome) | {"input": kept}


def is_large_payload(payload: Row) -> bool:
    return len(payload["outcome"]) + len(payload["sealed"]) + len(payload.get("input", "")) >= LARGE_BYTES


def _with_data_as_text(text: str) -> Outcome:
    parts = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    is_kept = len(parts["data"]) >= LARGE_BYTES
    return {key: part if key == "data" and is_kept else from_json(bytes(part)) for key, part in parts.items()}


def stored_outcome(call: LiveCall, encrypted: str | None, recorded: str | None) -> Outcome:
    """Returns what the first caller got, or RESULT_EXPIRED. Pass `recorded` only if it equals what that caller got."""
    if text := decrypt(encrypted) if encrypted else recorded:
        return from_json(text) if len(text) < LARGE_BYTES else _with_data_as_text(text)
    if call.error_code:
        cause = msg("This call ended with {code}, and its reply is no longer kept.", code=call.error_code)
    else:
        cause = msg("This call succeeded, and its result is no longer kept.")
    suggestion = msg("Make a new call only if it is safe for the work to be done again.")
    return SkillwardError(Code.RESULT_EXPIRED, cause, suggestion).as_body()

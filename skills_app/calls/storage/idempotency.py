"""One call for each agent, user and Idempotency-Key. A key is taken in the transaction that accepts its call."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.conf import settings

from skills_app.calls.live import now
from skills_app.calls.requests import CallRequest
from skills_app.calls.storage.records import StoredCall, read_calls
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import parse_request_body
from skills_app.infra.encryption import is_signed, sign
from skills_app.infra.rows import insert_rows
from skills_app.messages import msg
from skills_app.models import IdempotencyKey

KEY_LIFE = timedelta(hours=24)


@dataclass
class KeyClaim:
    agent_id: int
    user_id: str
    key: str
    # The skill, user and input, which a retry must match.
    action: tuple[str, str, Any]
    fingerprint: str
    # An earlier call that no longer holds the key, and whose row must make way.
    released_by: UUID | None = None
    life: timedelta = KEY_LIFE


def claim_for(agent_id: int, request: CallRequest, *, for_duplicates: bool = False) -> KeyClaim | None:
    """The version is no part of what must match: a rollout may move between a call and its retry.

    `for_duplicates` makes a key from the action and its context, which is free again as soon as its call has ended.
    """
    if not (request.idempotency_key or for_duplicates) or request.dry_run:
        return None
    try:
        given = parse_request_body(request.body, settings.LIMITS.nesting)
    except SkillwardError:
        return None  # Validation will refuse it.
    action = request.name, request.user_id, given
    claim = KeyClaim(agent_id, request.user_id, request.idempotency_key, action, sign("hash", *action))
    if for_duplicates:  # No caller's own key can hold a control character.
        claim.key, claim.life = "\t" + sign("hash", claim.fingerprint, request.context_id), timedelta.min
    return claim


def find_holder(claim: KeyClaim) -> StoredCall | None:
    """The call that holds the key. Raises when that call was for something else."""
    rows = IdempotencyKey.objects.filter(agent_id=claim.agent_id, user_id=claim.user_id, key=claim.key)
    for call_id, fingerprint in rows.values_list("call_id", "fingerprint"):
        stored = read_calls([call_id])[call_id]
        if stored.call.ended_at and (_may_run_again(stored) or now() - stored.call.ended_at >= claim.life):
            claim.released_by = call_id
        elif is_signed(fingerprint, "hash", *claim.action):
            return stored
        else:
            cause = msg("This Idempotency-Key was used for another skill or input.")
            suggestion = msg("Send a new key for a new action. To get the earlier outcome: GET /calls/{id}", id=call_id)
            raise SkillwardError(Code.IDEMPOTENCY_MISMATCH, cause, suggestion)
    return None


def _may_run_again(ended: StoredCall) -> bool:
    """A call that was not approved keeps its key, or an agent that resumes would ask for the same approval again."""
    if not ended.call.ran:
        return ended.call.error_code != Code.APPROVAL_DENIED
    error = ended.outcome and ended.outcome["error"]
    return bool(error and error["retryable"]) and ended.call.sent_at is None


def release_keys(call_ids: Collection[UUID]) -> None:
    if call_ids:
        IdempotencyKey.objects.filter(call_id__in=call_ids).delete()


def take_keys(claims: dict[UUID, KeyClaim]) -> set[UUID]:
    """Returns the calls that hold theirs."""
    if not claims:
        return set()
    release_keys([claim.released_by for claim in claims.values() if claim.released_by])
    expiry = now() + KEY_LIFE
    # In one order, so that two processes cannot each wait for a key that the other has.
    in_order = sorted(claims.items(), key=lambda item: (item[1].agent_id, item[1].user_id, item[1].key))
    rows = [
        {"agent_id": c.agent_id, "user_id": c.user_id, "key": c.key}
        | {"fingerprint": c.fingerprint, "call_id": call_id, "expires_at": expiry}
        for call_id, c in in_order
    ]
    insert_rows(IdempotencyKey, rows)
    return set(IdempotencyKey.objects.filter(call_id__in=claims).values_list("call_id", flat=True))


def erase_keys(at: datetime, most: int) -> None:
    over = IdempotencyKey.objects.filter(expires_at__lte=at, call__ended_at__lte=at - KEY_LIFE)
    if ids := list(over.values_list("pk", flat=True)[:most]):
        IdempotencyKey.objects.filter(pk__in=ids).delete()

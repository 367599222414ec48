"""Allows one call for each agent, user and Idempotency-Key. The transaction that accepts a call takes its key."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db.models import Exists, OuterRef

from skills_app.calls.live import LiveCall, now
from skills_app.calls.requests import CallRequest
from skills_app.calls.storage.records import StoredCall, read_calls
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import canonical_json, sorted_json
from skills_app.infra.encryption import is_signed, original_secret_key, sign, sign_json
from skills_app.infra.rows import insert_rows
from skills_app.messages import msg
from skills_app.models import Call, IdempotencyKey
from skills_app.models.calls import EARLIEST, UNFINISHED

KEY_LIFETIME = timedelta(hours=24)
_REPEATS_WITHIN = timedelta(minutes=10)


@dataclass
class KeyClaim:
    agent_id: int
    user_id: str
    key: str
    skill_name: str
    input: Any
    is_for_duplicates: bool = False
    # An earlier call that has given up the key. Its row must be deleted before the key can be taken.
    released_by: UUID | None = None
    lifetime: timedelta = KEY_LIFETIME
    # A hash of the skill, the user and the input, which a retry must match.
    fingerprint: str = field(init=False, default="")

    def __post_init__(self) -> None:
        self.set_input(self.input)

    def set_input(self, given: Any) -> None:
        if given is not self.input or not self.fingerprint:
            self.input, self.fingerprint = given, self._fingerprint_of((self.skill_name, self.user_id, given))

    def _fingerprint_of(self, parts: tuple[str, str, Any]) -> str:
        if self.is_for_duplicates:
            # A duplicate is looked up by this, so it must outlast a key rotation. `is_signed` never has to check it.
            return sign_json("hash", sorted_json(parts), original_secret_key())
        return sign_json("hash", canonical_json(parts))

    def matches(self, fingerprint: str, given: Any) -> bool:
        if given is self.input and fingerprint == self.fingerprint:
            return True
        return is_signed(fingerprint, "hash", self.skill_name, self.user_id, given)


def claim_for(agent_id: int, request: CallRequest, given: Any, *, for_duplicates: bool = False) -> KeyClaim:
    """Returns the request's claim on a key. It ignores the version, since a rollout may move before a retry.

    `for_duplicates` derives the key from the request and its context. Such a key is free as soon as its call has ended.
    """
    claim = KeyClaim(agent_id, request.user_id, request.idempotency_key, request.name, given, for_duplicates)
    if for_duplicates:  # A caller's key cannot contain a tab, so the two kinds never collide.
        claim.key = "\t" + sign("hash", claim.fingerprint, request.context_id, key=original_secret_key())
        claim.lifetime = timedelta.min
    return claim


def find_key_holder(claim: KeyClaim) -> tuple[StoredCall, str] | None:
    """Returns the call that holds the key, if any, and the fingerprint of its request."""
    rows = IdempotencyKey.objects.filter(agent_id=claim.agent_id, user_id=claim.user_id, key=claim.key)
    for call_id, fingerprint in rows.values_list("call_id", "fingerprint"):
        stored = read_calls([call_id])[call_id]
        if claim.is_for_duplicates and _is_news(stored.call):
            rows.delete()
            return stored, fingerprint
        if stored.call.ended_at and (_may_run_again(stored) or now() - stored.call.ended_at >= claim.lifetime):
            claim.released_by = call_id
        else:
            return stored, fingerprint
    return None


def _is_news(call: LiveCall) -> bool:
    """A client cancels when its own timeout passes, so its model repeats a write without having seen its outcome.

    The first such repeat gets that outcome, and the next one is sent.
    """
    return call.was_stopped and now() - (call.ended_at or now()) < _REPEATS_WITHIN


def is_key_known(call: LiveCall, key: str) -> bool:
    """Returns whether the call's agent and user have had a call accepted with this key. It needs no input."""
    return IdempotencyKey.objects.filter(agent_id=call.agent_id, user_id=call.user_id, key=key).exists()


def has_unfinished_duplicate(call: LiveCall) -> bool:
    """Returns whether a call that this one might join is under way. It needs no input, so it may wrongly say so."""
    same = {"agent_id": call.agent_id, "user_id": call.user_id, "call__skill_name": call.skill_name}
    keys = IdempotencyKey.objects.filter(call=OuterRef("pk"), key__startswith="\t", **same)
    return Call.objects.filter(UNFINISHED, Exists(keys)).exists()


def key_mismatch(call_id: UUID) -> SkillwardError:
    cause = msg("This Idempotency-Key was used for another skill or input.")
    suggestion = msg("Send a new key for a new action. To get the earlier outcome: GET /calls/{id}", id=call_id)
    return SkillwardError(Code.IDEMPOTENCY_MISMATCH, cause, suggestion)


def _may_run_again(ended: StoredCall) -> bool:
    """Returns whether the key is free again. A denied approval keeps it, or a retry would ask for approval again."""
    if not ended.call.ran:
        return ended.call.error_code != Code.APPROVAL_DENIED
    error = ended.outcome and ended.outcome["error"]
    return bool(error and error["retryable"]) and ended.call.sent_at is None


def release_keys(call_ids: Collection[UUID]) -> None:
    if call_ids:
        IdempotencyKey.objects.filter(call_id__in=call_ids).delete()


def take_keys(claims: dict[UUID, KeyClaim]) -> set[UUID]:
    """Tries to take each call's key, and returns the ids of the calls that got their key."""
    if not claims:
        return set()
    release_keys([claim.released_by for claim in claims.values() if claim.released_by])
    expiry = now() + KEY_LIFETIME
    # A fixed order keeps two processes from deadlocking.
    in_order = sorted(claims.items(), key=lambda item: (item[1].agent_id, item[1].user_id, item[1].key))
    rows = [
        {"agent_id": c.agent_id, "user_id": c.user_id, "key": c.key}
        | {"fingerprint": c.fingerprint, "call_id": call_id, "expires_at": expiry}
        for call_id, c in in_order
    ]
    insert_rows(IdempotencyKey, rows)
    return set(IdempotencyKey.objects.filter(call_id__in=claims).values_list("call_id", flat=True))


def erase_expired_keys(at: datetime, max_rows: int) -> int:
    over = IdempotencyKey.objects.filter(expires_at__range=(EARLIEST, at), call__ended_at__lte=at - KEY_LIFETIME)
    if ids := list(over.values_list("pk", flat=True)[:max_rows]):
        IdempotencyKey.objects.filter(pk__in=ids).delete()
    return len(ids)

"""Reads and writes `Call` rows. The writes that take a list are run by the journal, for many calls at once."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from statistics import fmean, median
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from msgspec import Struct

from skills_app.calls.live import COLUMNS, LiveCall, Outcome, now
from skills_app.calls.storage.budgets import Charge, had_no_effect, refund, reserve
from skills_app.calls.storage.effects import with_effects
from skills_app.calls.storage.payload_rows import insert_payloads, update_payloads
from skills_app.calls.storage.payloads import ended_payload, stored_outcome
from skills_app.calls.translation import translate_sync
from skills_app.errors import SkillwardError
from skills_app.infra.encryption import sign
from skills_app.infra.large_payloads import LARGE_BYTES
from skills_app.infra.rows import Row, insert_rows, select_rows, update_and_select, update_rows_if
from skills_app.models import Call, CallKind, CallPayload, CallState

OUTCOME_COLUMNS = (
    *("state", "lease_until", "ended_at", "status_code", "error_code"),
    *("duration_ms", "retry_count", "consumed_resources", "audit_trail"),
    *("ran", "fallback", "cache_key", "retention_seconds", "outcome_hash", "mismatched_fields"),
)
_PAYLOAD_COLUMNS = ("payload__sealed", "payload__outcome", "payload__erase_at", "payload__masks_more")
_CALLS_IN_AN_ESTIMATE, _CALLS_SEARCHED = 50, 1000


class StoredCall(Struct, frozen=True):
    call: LiveCall
    outcome: Outcome | None

    def reply(self) -> dict[str, Any]:
        return self.call.pending_reply() if self.outcome is None else self.call.reply(self.outcome)


def next_lease() -> datetime:
    return now() + timedelta(seconds=settings.LEASE_SECONDS)


def insert_calls(items: list[tuple[LiveCall, Row]]) -> list[None]:
    insert_rows(Call, [call.columns() | {"mark": sign("mark", call.id)} for call, _ in items])
    insert_payloads([payload for _, payload in items])
    return [None] * len(items)


def claim_calls(call_ids: list[UUID]) -> list[tuple[LiveCall, str | None] | None]:
    """Claims each call and gives it with its encrypted input, or None if it is not queued: messages can repeat."""
    claim, claimed = {"state": CallState.RUNNING.value, "lease_until": next_lease()}, {}
    for row in update_and_select(Call, call_ids, claim, _in_state(CallState.QUEUED), (*COLUMNS, "payload__sealed")):
        encrypted, call = row.pop("payload__sealed"), LiveCall(**row)
        call.ran = call.sent_at is not None
        claimed[call.id] = call, encrypted
    return [claimed.pop(pk, None) for pk in call_ids]


def _in_state(state: CallState) -> str:
    return f"{Call._meta.db_table}.state = '{state}'"


def update_held(calls: list[LiveCall], *columns: str, **changes: Any) -> list[bool]:
    """Saves `columns` and `changes` for each call whose lease this worker still holds, and returns which those are."""
    rows = [call.columns("id", "attempt", *columns) | changes for call in calls]
    held = update_rows_if(Call, rows, match=("id", "attempt"), condition=_in_state(CallState.RUNNING))
    return [call.id in held for call in calls]


def renew_leases(calls: list[LiveCall]) -> list[bool]:
    return update_held(calls, lease_until=next_lease())


def mark_sent(calls: list[LiveCall]) -> list[bool]:
    """Records that the calls are about to send a write. It saves `repeatable` too, which a child call may change."""
    return update_held(calls, "repeatable", sent_at=now(), lease_until=next_lease())


def unmark_sent(calls: list[LiveCall]) -> list[bool]:
    return update_held(calls, sent_at=None)


def give_up_leases(calls: list[LiveCall]) -> list[bool]:
    return update_held(calls, lease_until=now())


def record_decisions(items: list[tuple[LiveCall, list[Charge]]]) -> list[SkillwardError | None]:
    """Saves what changed rules decided about running calls. Returns for each call a budget's refusal, or None."""
    held = update_held([call for call, _ in items], lease_until=next_lease())
    refusals = reserve([item for item, is_held in zip(items, held, strict=True) if is_held], is_accepted=True)
    update_held([call for call, _ in items], "rules", "provided")
    return [refusals.get(call.id) for call, _ in items]


def _refund_if_no_effect(calls: Iterable[LiveCall]) -> None:
    if call_ids := [call.id for call in calls if call.rules and call.error_code and had_no_effect(call)]:
        refund(call_ids)


def finish_calls(items: list[tuple[LiveCall, Row]]) -> list[bool]:
    # These columns have a statement of their own, so that other calls do not pay for writing them.
    update_held([call for call, _ in items if call.found is not None], "rules", "rules_revision", "found")
    held = update_held([call for call, _ in items], *OUTCOME_COLUMNS)
    finished = [item for item, is_held in zip(items, held, strict=True) if is_held]
    update_payloads([payload for _, payload in finished])
    _refund_if_no_effect(call for call, _ in finished)
    return held


def end_unclaimed(call: LiveCall, outcome: Outcome, unchanged: QuerySet[Call]) -> StoredCall | None:
    """Ends a call that no worker is running. Returns None, and changes nothing, if it is not in `unchanged`."""
    call.ran = call.sent_at is not None
    outcome = translate_sync(call.user_id, with_effects(call.id, outcome) if call.ran else outcome)
    call.end(outcome)
    payload = ended_payload(call, outcome, outcome)
    with transaction.atomic():
        if not unchanged.filter(pk=call.id).update(**call.columns("attempt", *OUTCOME_COLUMNS)):
            return None
        CallPayload.objects.filter(pk=call.id).update(**payload)
        _refund_if_no_effect([call])
    return StoredCall(call, outcome)


def check_writable(items: list[None]) -> list[None]:
    """Changes no row, but fails where a real write would: on a locked file, or a read-only replica."""
    Call.objects.filter(pk=UUID(int=0)).update(attempt=0)
    return items


def read_calls(call_ids: list[UUID]) -> dict[UUID, StoredCall]:
    found, large = read_small_calls(call_ids)
    return found | {call.id: with_large_outcome(call) for call in large}


def read_small_calls(call_ids: list[UUID]) -> tuple[dict[UUID, StoredCall], list[LiveCall]]:
    """Reads calls. Those that ended with a large outcome are returned apart, for `with_large_outcome`."""
    found, large = {}, []
    for row in select_rows(Call, (*COLUMNS, *_PAYLOAD_COLUMNS), call_ids, LARGE_BYTES):
        encrypted, outcome, erase_at, masks_more = (row.pop(column) for column in _PAYLOAD_COLUMNS)
        if not (call := LiveCall(**row)).ended_at:
            found[call.id] = StoredCall(call, None)
        elif erase_at and None in (encrypted, outcome):
            large.append(call)
        else:
            found[call.id] = _ended(call, encrypted, outcome, erase_at, masks_more)
    return found, large


def with_large_outcome(call: LiveCall) -> StoredCall:
    return _ended(call, *Call.objects.filter(pk=call.id).values_list(*_PAYLOAD_COLUMNS).first() or (None,) * 4)


def _ended(call: LiveCall, encrypted: Any, outcome: Any, erase_at: datetime | None, masks_more: Any) -> StoredCall:
    kept = None if masks_more or not erase_at or erase_at <= now() else outcome
    return StoredCall(call, stored_outcome(call, encrypted, kept))


def estimate(skill_name: str, version: str) -> dict[str, Any]:
    # A version that has few calls would otherwise be looked for among all the calls that its skill ever had.
    latest = Call.objects.filter(skill_name=skill_name).values("pk")[:_CALLS_SEARCHED]
    calls = Call.objects.filter(pk__in=latest, skill_version=version, kind=CallKind.CALL, status_code=200)
    calls = calls.filter(fallback={})
    recent = list(calls.values_list("duration_ms", "consumed_resources")[:_CALLS_IN_AN_ESTIMATE])
    names = sorted({name for _, used in recent for name in used})
    return {
        "duration_ms": round(median(duration or 0 for duration, _ in recent)) if recent else None,
        "consumed_resources": {name: fmean(used.get(name, 0) for _, used in recent) for name in names},
    }

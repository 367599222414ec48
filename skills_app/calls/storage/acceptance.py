"""The transaction that accepts calls. A call's idempotency key, budget charges and record are stored together."""

from collections.abc import Sequence

from msgspec import Struct

from skills_app.calls.live import LiveCall
from skills_app.calls.storage.budgets import Charge, reserve
from skills_app.calls.storage.idempotency import KeyClaim, release_keys, take_keys
from skills_app.calls.storage.records import insert_calls, renew_leases
from skills_app.errors import SkillwardError
from skills_app.infra.rows import Row


class Acceptance(Struct, frozen=True):
    call: LiveCall
    payload: Row
    key: KeyClaim | None
    charges: Sequence[Charge]


def accept_calls(acceptances: list[Acceptance]) -> list[bool | SkillwardError]:
    """Returns for each call True if accepted, a budget's refusal, or False if another call has its idempotency key."""
    holders = take_keys({each.call.id: each.key for each in acceptances if each.key})
    keyed = {each.call.id: each for each in acceptances if each.key is None or each.call.id in holders}
    refusals = reserve([(each.call, each.charges) for each in keyed.values() if each.charges])
    release_keys(holders.intersection(refusals))
    insert_calls([(each.call, each.payload) for each in keyed.values() if each.call.id not in refusals])
    return [refusals.get(each.call.id, each.call.id in keyed) for each in acceptances]


def accept_children(items: list[tuple[LiveCall, Acceptance]]) -> list[bool | SkillwardError | None]:
    """Accepts each child call, or gives None if its parent lost its lease and may be running on another worker."""
    held = renew_leases([parent for parent, _ in items])
    results = iter(accept_calls([each for (_, each), is_held in zip(items, held, strict=True) if is_held]))
    return [next(results) if is_held else None for is_held in held]

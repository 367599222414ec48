"""Charges budgets in the transaction that accepts a call, and refunds them if the call ends without any effect."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from http import HTTPStatus
from uuid import UUID

from django.db.models import Model
from django.utils import timezone

from policies.rules import Decision, Verdict
from skills_app.calls.live import LiveCall, now, workers_lost
from skills_app.calls.rule_errors import over_budget
from skills_app.calls.storage.effects import effects_of
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import to_json
from skills_app.infra.rows import insert_rows, update_rows
from skills_app.models import Call, Reservation, Spending

# A day is well beyond any difference between hosts' clocks, and the hour that daylight saving repeats.
_KEEP_AFTER_WINDOW = timedelta(days=1)


@dataclass(frozen=True)
class Charge:
    decision: Decision
    spending_id: str
    window_ends: datetime

    def fits(self, spent: Decimal) -> bool:
        return spent + self.decision.amount <= self.decision.rule.limit.max_amount


def charges_for(call: LiveCall, decisions: Iterable[Decision], at: datetime) -> list[Charge]:
    charges = []
    for decision in decisions:
        if decision.verdict is Verdict.CHARGED:
            limit = decision.rule.limit
            ends = limit.window_end(at, timezone.get_default_timezone())
            subject = limit.subject(call.agent_name, call.user_id, call.context_id)
            key = to_json([decision.rule.id, limit.seconds, ends.timestamp(), subject])
            charges.append(Charge(decision, hashlib.sha256(key.encode()).hexdigest(), ends))
    return charges


def read_spent(charges: Sequence[Charge]) -> dict[str, Decimal]:
    spent = dict.fromkeys((charge.spending_id for charge in charges), Decimal(0))
    return spent | {pk: Decimal(text) for pk, text in Spending.objects.filter(pk__in=spent).values_list("pk", "spent")}


def judge_charges(call: LiveCall, charges: Sequence[Charge], spent: dict[str, Decimal]) -> SkillwardError | None:
    """Records each budget's verdict on the call. Returns the refusal if an enforced budget would be exceeded."""
    over = [charge for charge in charges if not charge.fits(spent[charge.spending_id])]
    call.rules |= {charge.decision.rule.name: charge.decision.recorded_verdict(Verdict.OVER_BUDGET) for charge in over}
    if enforced := [charge for charge in over if charge.decision.rule.enforced]:
        last = max(enforced, key=lambda charge: charge.window_ends)
        wait = (last.window_ends - now()).total_seconds()
        return over_budget(wait, last.decision.rule, last.decision.amount, spent[last.spending_id])
    call.rules |= {
        charge.decision.rule.name: charge.decision.recorded_verdict() for charge in charges if charge not in over
    }
    return None


def _lock(ids: Collection[str]) -> dict[str, Decimal]:
    """Locks the rows and returns what each has spent. The fixed order keeps two processes from deadlocking."""
    rows = Spending.objects.filter(pk__in=ids).order_by("pk").select_for_update()
    return {pk: Decimal(text) for pk, text in rows.values_list("pk", "spent")}


def _save(spent: dict[str, Decimal]) -> None:
    update_rows(Spending, [{"id": pk, "spent": str(amount)} for pk, amount in spent.items()])


def reserve(
    wanted: Sequence[tuple[LiveCall, Sequence[Charge]]], *, is_accepted: bool = False
) -> dict[UUID, SkillwardError]:
    """Reserves all of each call's charges or none of them. Returns the refusals by call id."""
    windows = {charge.spending_id: charge.window_ends for _, charges in wanted for charge in charges}
    if not windows:
        return {}
    insert_rows(Spending, [{"id": pk, "spent": "0", "window_ends": windows[pk]} for pk in sorted(windows)])
    spent, refusals, reservations = _lock(windows), {}, []
    # The journal repeats a commit whose result was unknown, so skip the calls that were already charged.
    call_ids = [call.id for call, _ in wanted]
    if is_accepted:
        made = set(Reservation.objects.filter(call_id__in=call_ids).values_list("call_id", "spending_id"))
        done = {call.id for call, charges in wanted if any((call.id, each.spending_id) in made for each in charges)}
    else:
        done = set(Call.objects.filter(pk__in=call_ids).order_by().values_list("pk", flat=True))
    for call, charges in wanted:
        if call.id in done:
            continue
        if refusal := judge_charges(call, charges, spent):
            refusals[call.id] = refusal
            continue
        done.add(call.id)
        for charge in charges:
            spent[charge.spending_id] += charge.decision.amount
            reserved = {"call_id": call.id, "spending_id": charge.spending_id, "amount": str(charge.decision.amount)}
            reservations.append(reserved | {"window_ends": charge.window_ends})
    _save(spent)
    insert_rows(Reservation, reservations)
    return refusals


def had_no_effect(call: LiveCall | Call) -> bool:
    """Returns whether a failed call certainly did not run, or the upstream rejected all of it."""
    if not call.ran:
        return not (workers_lost(call) and call.repeatable)  # A lost worker may have sent a read without marking it.
    if call.error_code != Code.UPSTREAM_REJECTED or call.status_code == HTTPStatus.REQUEST_TIMEOUT:
        return False
    # An idempotent write may be refused only because an earlier attempt took effect.
    was_repeated = call.repeatable and (call.retry_count or workers_lost(call))
    return not call.sent_at or not (was_repeated or any(effects_of(call.id)))


def refund(call_ids: Collection[UUID]) -> None:
    """Gives back what these calls reserved. Call this in the transaction that ends or settles them."""
    reservations = Reservation.objects.filter(call_id__in=call_ids)
    if reserved := list(reservations.values_list("spending_id", "amount")):
        spent = _lock([pk for pk, _ in reserved])
        for pk, amount in reserved:
            if pk in spent:
                spent[pk] -= Decimal(amount)
        _save(spent)
        reservations.delete()


def erase_old_windows(at: datetime, max_rows: int) -> int:
    models: list[type[Model]] = [Reservation, Spending]
    for model in models:
        over = model._default_manager.filter(window_ends__lte=at - _KEEP_AFTER_WINDOW)
        if over.exists():
            return model._default_manager.filter(pk__in=over.values("pk")[:max_rows]).delete()[0]
    return 0

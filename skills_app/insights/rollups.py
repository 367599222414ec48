"""Numbers the calls that have ended and adds each, once, to its version's totals."""

from collections import defaultdict
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from skills_app.contracts.totals import DEGRADED, Totals
from skills_app.infra.rows import update_rows
from skills_app.models import Call, CallKind, CallSequence, Rollup, Version

RECENT = timedelta(days=7)
_CALLS_AT_ONCE = 1000
_MOST_ROUNDS = 20
_GROUPED_BY = ("skill_name", "skill_version", "period", "pinned")


def roll_up() -> bool:
    """Returns whether the totals have caught up."""
    waiting = Call.objects.filter(sequence=None, ended_at__isnull=False).order_by("id")
    if not waiting.exists():
        return True
    columns = ("id", "kind", "ended_at", "status_code", "error_code", "fallback", "duration_ms", *_GROUPED_BY)
    for _ in range(_MOST_ROUNDS):
        with transaction.atomic():
            last = CallSequence.objects.select_for_update().get_or_create(pk=1)[0].last
            calls: list[Any] = list(waiting.values_list(*columns)[:_CALLS_AT_ONCE])
            update_rows(Call, [{"id": c[0], "sequence": n} for n, c in enumerate(calls, last + 1)], match=("id",))
            CallSequence.objects.update(last=F("last") + len(calls))
            _add(calls)
        if len(calls) < _CALLS_AT_ONCE:
            return True
    return False


def _add(calls: list[tuple[Any, ...]]) -> None:
    groups: defaultdict[tuple[Any, ...], Totals] = defaultdict(Totals)
    for _, kind, ended_at, status_code, error_code, fallback, duration_ms, name, version, *rest in calls:
        if kind == CallKind.CALL and version:
            hour = ended_at.replace(minute=0, second=0, microsecond=0)
            groups[hour, name, version, *rest].count(status_code, DEGRADED if fallback else error_code, duration_ms)
    for key, totals in groups.items():
        row, _ = Rollup.objects.get_or_create(**dict(zip(("hour", *_GROUPED_BY), key, strict=True)))
        totals.add(row.outcomes, row.latencies)
        row.outcomes, row.latencies = totals.outcomes, totals.latencies
        row.save(update_fields=["outcomes", "latencies"])


def totals_of(version: Version, since_period: int, *, routed_only: bool = False, recent: bool = False) -> Totals:
    rows = Rollup.objects.filter(skill_name=version.skill.name, skill_version=version.number, period__gte=since_period)
    rows = rows.filter(pinned=False) if routed_only else rows
    rows = rows.filter(hour__gte=timezone.now() - RECENT) if recent else rows
    totals = Totals()
    for outcomes, latencies in rows.values_list("outcomes", "latencies"):
        totals.add(outcomes, latencies)
    return totals

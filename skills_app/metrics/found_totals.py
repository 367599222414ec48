"""Counts which skills give which kinds of data to which agents, for security's dashboard."""

from datetime import datetime
from typing import Any

from django.db.models import QuerySet, Sum

from skills_app.detection.kinds import FoundKinds
from skills_app.infra.rows import Row, in_batches, insert_rows, select_rows
from skills_app.metrics.chart_totals import DAY
from skills_app.models import FoundTotals

FOUND_DAYS = 30
_COUNTS = ("given", "hidden")


def add_found_totals(calls: list[Row]) -> None:
    """Adds ended calls to the totals. Call it with the audit chain's head locked, so that no two jobs add at once."""
    rows: dict[str, Row] = {}
    for call in (call for call in calls if call["found"]):
        found, start = FoundKinds.from_stored(call["found"]), int(call["created_at"].timestamp()) // DAY * DAY
        for kind in found.output:
            names = {"start": start, "skill_name": call["skill_name"], "kind": kind, "agent_name": call["agent_name"]}
            key = " ".join(map(str, names.values()))
            row = rows.setdefault(key, {"key": key, **names, "given": 0, "hidden": 0})
            row["hidden" if kind in found.hidden else "given"] += 1
    for keys in in_batches(rows):
        for stored in select_rows(FoundTotals, ("key", *_COUNTS), keys):
            rows[stored["key"]] |= {count: rows[stored["key"]][count] + stored[count] for count in _COUNTS}
    insert_rows(FoundTotals, list(rows.values()), replacing=_COUNTS)


def recent_found_totals(now: datetime) -> QuerySet[Any]:
    """Returns a row for each skill, kind and agent. Those that gave the most come first."""
    recent = FoundTotals.objects.filter(start__gt=now.timestamp() - FOUND_DAYS * DAY)
    rows = recent.values("skill_name", "kind", "agent_name").annotate(in_full=Sum("given"), without=Sum("hidden"))
    return rows.order_by("-in_full", "-without", "skill_name", "kind", "agent_name")


def erase_old_found_totals(now: datetime) -> None:
    FoundTotals.objects.filter(start__lte=now.timestamp() - FOUND_DAYS * DAY).delete()

"""The totals of ended calls by minute, hour, day and all time, which charts, alerts and Prometheus read."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from skills_app.infra.rows import Row, insert_rows, select_rows
from skills_app.models import ChartTotals, Skill
from skills_app.stats.detailed_totals import DetailedTotals

EVER, MINUTE, HOUR, DAY = 0, 60, 3600, 86_400
ALL_SKILLS = ""
_SECONDS_KEPT = {MINUTE: 2 * HOUR, HOUR: 2 * DAY, DAY: 32 * DAY}


class ChartKey(NamedTuple):
    span: int
    start: int
    skill_name: str
    skill_version: str = ""

    @property
    def key(self) -> str:
        return f"{self.span} {self.start} {self.skill_name}@{self.skill_version}"


def read_chart_totals(chart_keys: Iterable[ChartKey]) -> dict[ChartKey, DetailedTotals]:
    by_key = {chart_key.key: chart_key for chart_key in chart_keys}
    rows = select_rows(ChartTotals, ("key", "figures"), list(by_key))
    return {by_key[row["key"]]: DetailedTotals.from_stored(row["figures"]) for row in rows}


def group_chart_totals(calls: list[Row]) -> dict[ChartKey, list[DetailedTotals]]:
    """Returns what these calls add to each row. An unknown skill gets no row, since a caller could send any name."""
    groups = defaultdict[tuple[int, str, str, bool], DetailedTotals](DetailedTotals)
    unrouted = {call["skill_name"] for call in calls if not call["skill_version"]}
    registered = set(Skill.objects.filter(name__in=unrouted).values_list("name", flat=True))
    for call in calls:
        name = call["skill_name"] if call["skill_version"] or call["skill_name"] in registered else ALL_SKILLS
        minute = int(call["created_at"].timestamp()) // MINUTE * MINUTE
        groups[minute, name, call["skill_version"], call["parent_id"] is None].count_call(call)
    parts = defaultdict[ChartKey, list[DetailedTotals]](list)
    for (minute, name, version, is_by_agent), totals in groups.items():
        parts[ChartKey(EVER, 0, name, version)].append(totals)
        scopes = {name: totals} if name else {}
        # The totals of all skills say what callers got, so a step or a fallback is not counted beside its parent.
        if is_by_agent:
            errors = Counter({f"{code} {name}": count for code, count in totals.error_types.items() if name})
            scopes[ALL_SKILLS] = replace(totals, error_skills=errors)
        for span in _SECONDS_KEPT:
            for scope, added in scopes.items():
                parts[ChartKey(span, minute // span * span, scope)].append(added)
    return parts


def updated_chart_rows(parts: dict[ChartKey, list[DetailedTotals]]) -> list[Row]:
    stored, rows = read_chart_totals(parts), []
    for chart_key, additions in parts.items():
        total = stored.get(chart_key) or DetailedTotals()
        for totals in additions:
            total.include(totals)
        failures = total.answered - total.successes
        counts = {"calls": total.calls, "failures": failures, "invalid": total.failed_validation}
        rows.append({"key": chart_key.key, **chart_key._asdict(), **counts, "figures": total.as_stored()})
    return rows


def save_chart_rows(rows: list[Row]) -> None:
    insert_rows(ChartTotals, rows, replacing=("calls", "failures", "invalid", "figures"))


def erase_old_chart_totals(now: datetime) -> None:
    for span, seconds in _SECONDS_KEPT.items():
        ChartTotals.objects.filter(span=span, start__lt=now.timestamp() - seconds).delete()

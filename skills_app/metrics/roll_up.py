"""Seals events and ended calls into the audit chain, and then counts, logs and traces each call, once."""

from collections import defaultdict
from datetime import timedelta
from operator import itemgetter
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from policies.models import AuditEvent
from skills_app.audit.chain import COVERED, Extension, lock_head
from skills_app.infra.rows import Row, insert_rows, select_rows_where
from skills_app.metrics.call_log import log_calls
from skills_app.metrics.chart_totals import tallies_with
from skills_app.models import Call, CallKind, Rollup, Skill, Status, Tally, Version
from skills_app.stats.detailed_totals import outcome_code
from skills_app.stats.totals import Totals

RECENT = timedelta(days=7)
_ROWS_AT_ONCE = 500
_MOST_ROUNDS = 40
_GROUPED_BY = ("skill_name", "skill_version", "period", "pinned")


def unsealed_calls() -> QuerySet[Call]:
    return Call.objects.filter(sequence=None, ended_at__isnull=False).order_by("id")


def roll_up() -> bool:
    """Returns whether it has caught up."""
    events = AuditEvent.objects.filter(sequence=None).order_by("id").values(*COVERED[AuditEvent])
    if not _first_unsealed(("id",), 1) and not events.exists():
        return True
    for _ in range(_MOST_ROUNDS):
        extension = Extension()
        new_events, new_calls = list(events[:_ROWS_AT_ONCE]), _first_unsealed(COVERED[Call], _ROWS_AT_ONCE)
        extension.add(AuditEvent, new_events)
        sealed = extension.add(Call, new_calls)
        counted = [call for call in sealed if call["kind"] == CallKind.CALL]
        # Read before the lock. Another job that changed them meanwhile has moved the head too.
        groups, tallies = _totals_by_group(counted), tallies_with(counted)
        with transaction.atomic():
            if (head := lock_head()) is None:
                return False
            if not extension.save(head):
                continue
            _add(groups)
            insert_rows(Tally, tallies, replacing=("calls", "failures", "invalid", "figures"))
        _publish(sealed)
        if max(len(new_events), len(new_calls)) < _ROWS_AT_ONCE:
            return True
    return False


def _first_unsealed(columns: tuple[str, ...], most: int) -> list[Row]:
    rows = select_rows_where(Call, columns, f"sequence IS NULL AND ended_at IS NOT NULL ORDER BY id LIMIT {most}")
    return sorted(rows, key=itemgetter("id"))


def _publish(calls: list[Row]) -> None:
    log_calls(calls)
    if settings.EXPORTS_SPANS:
        from skills_app.metrics.spans import export_spans

        export_spans(calls)


def _totals_by_group(calls: list[Row]) -> dict[tuple[Any, ...], Totals]:
    groups: defaultdict[tuple[Any, ...], Totals] = defaultdict(Totals)
    for call in calls:
        if call["skill_version"]:
            hour = call["ended_at"].replace(minute=0, second=0, microsecond=0)
            code = outcome_code(call)
            groups[hour, *(call[name] for name in _GROUPED_BY)].count(call["status_code"], code, call["duration_ms"])
    return groups


def _add(groups: dict[tuple[Any, ...], Totals]) -> None:
    for key, totals in groups.items():
        row, _ = Rollup.objects.get_or_create(**dict(zip(("hour", *_GROUPED_BY), key, strict=True)))
        totals.add(row.outcomes, row.latencies)
        row.outcomes, row.latencies = totals.outcomes, totals.latencies
        row.save(update_fields=["outcomes", "latencies"])


def totals_in_status(versions: list[Version]) -> dict[Version, Totals]:
    """Of all of each version's calls since its present status began."""
    by_name = {(version.skill.name, version.number): version for version in versions}
    totals = {version: Totals() for version in versions}
    rows = Rollup.objects.filter(
        skill_name__in={name for name, _ in by_name}, skill_version__in={n for _, n in by_name}
    )
    for row in rows:
        if (version := by_name.get((row.skill_name, row.skill_version))) and row.period >= version.status_period:
            totals[version].add(row.outcomes, row.latencies)
    return totals


def recent_totals_of_active(skills: list[Skill]) -> defaultdict[int, Totals]:
    """By the skill's id: the calls that were routed to its active versions in the last week."""
    active = Version.objects.filter(skill__in=skills, status=Status.ACTIVE).values_list(
        "skill__name", "number", "skill"
    )
    skill_ids, totals = {(name, number): pk for name, number, pk in active}, defaultdict[int, Totals](Totals)
    rows = Rollup.objects.filter(skill_name__in=[name for name, _ in skill_ids], hour__gte=timezone.now() - RECENT)
    for row in rows.filter(pinned=False):
        if skill_id := skill_ids.get((row.skill_name, row.skill_version)):
            totals[skill_id].add(row.outcomes, row.latencies)
    return totals


def totals_of(version: Version, since_period: int, *, routed_only: bool = False, recent: bool = False) -> Totals:
    rows = Rollup.objects.filter(skill_name=version.skill.name, skill_version=version.number, period__gte=since_period)
    rows = rows.filter(pinned=False) if routed_only else rows
    rows = rows.filter(hour__gte=timezone.now() - RECENT) if recent else rows
    totals = Totals()
    for outcomes, latencies in rows.values_list("outcomes", "latencies"):
        totals.add(outcomes, latencies)
    return totals

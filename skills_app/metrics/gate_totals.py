"""The hourly totals of each version, which gates and ramps read."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from typing import Any

from django.db import transaction

from skills_app.audit.chain import lock_head
from skills_app.errors import Code
from skills_app.infra import clock
from skills_app.infra.rows import Row
from skills_app.models import GateTotals, Skill, Status, Version
from skills_app.stats.detailed_totals import outcome_code
from skills_app.stats.totals import Totals, broken_guarantees

RECENT_WINDOW = timedelta(days=7)
_GROUPED_BY = ("skill_name", "skill_version", "period", "pinned")
_group_of = itemgetter(*_GROUPED_BY)
# The `hour` of a row into which hours older than RECENT_WINDOW were merged.
_LONG_AGO = datetime.fromtimestamp(0, UTC)
_MERGED_AT_ONCE = 100


def group_gate_totals(calls: list[Row]) -> dict[tuple[Any, ...], Totals]:
    groups: defaultdict[tuple[Any, ...], Totals] = defaultdict(Totals)
    for call in calls:
        if call["skill_version"]:
            groups[call["ended_at"].timestamp() // 3600, _group_of(call)].count(
                *gate_outcome(call), call["duration_ms"]
            )
    return {(datetime.fromtimestamp(hour * 3600, UTC), *group): totals for (hour, group), totals in groups.items()}


def gate_outcome(call: Row) -> tuple[int, str]:
    """Returns the status and code to count. A fallback must not turn NOT_CONFIGURED into a failure of the version."""
    if call["fallback"] and any(stage.get("error_code") == Code.NOT_CONFIGURED for stage in call["audit_trail"]):
        return Code.NOT_CONFIGURED.status, Code.NOT_CONFIGURED
    if not call["fallback"] and broken_guarantees(call["audit_trail"]):  # Even if its caller got the data.
        return Code.OUTPUT_INVALID.status, Code.OUTPUT_INVALID
    return call["status_code"], outcome_code(call)


def save_gate_totals(groups: dict[tuple[Any, ...], Totals]) -> None:
    for key, totals in groups.items():
        row, _ = GateTotals.objects.get_or_create(**dict(zip(("hour", *_GROUPED_BY), key, strict=True)))
        totals.add(row.outcomes, row.latencies)
        row.outcomes, row.latencies = totals.outcomes, totals.latencies
        row.save(update_fields=["outcomes", "latencies"])


def merge_old_gate_totals(at: datetime) -> Iterator[None]:
    """Merges old hours into one row for each period, and yields after each batch. No gate's totals change."""
    old = GateTotals.objects.filter(hour__gt=_LONG_AGO, hour__lt=at - RECENT_WINDOW - timedelta(days=1))
    while ids := list(old.values_list("pk", flat=True)[:_MERGED_AT_ONCE]):
        with transaction.atomic():
            lock_head()  # Whoever changes the totals holds this lock.
            batch, groups = GateTotals.objects.filter(pk__in=ids), defaultdict[tuple[Any, ...], Totals](Totals)
            for row in batch.values(*_GROUPED_BY, "outcomes", "latencies"):
                groups[_LONG_AGO, *_group_of(row)].add(row["outcomes"], row["latencies"])
            save_gate_totals(groups)
            batch.delete()
        yield


def totals_in_status(versions: list[Version]) -> dict[Version, Totals]:
    """Returns the totals of each version's calls, pinned or not, since its current status began."""
    by_name = {(version.skill.name, version.number): version for version in versions}
    totals = {version: Totals() for version in versions}
    names, numbers = {name for name, _ in by_name}, {number for _, number in by_name}
    for row in GateTotals.objects.filter(skill_name__in=names, skill_version__in=numbers):
        if (version := by_name.get((row.skill_name, row.skill_version))) and row.period >= version.status_period:
            totals[version].add(row.outcomes, row.latencies)
    return totals


def recent_totals_of_active(skills: list[Skill]) -> defaultdict[int, Totals]:
    """Returns, by skill id, the totals of the last week's unpinned calls to the skill's active versions."""
    active = Version.objects.filter(skill__in=skills, status=Status.ACTIVE)
    skill_ids = {(name, number): pk for name, number, pk in active.values_list("skill__name", "number", "skill")}
    totals = defaultdict[int, Totals](Totals)
    rows = GateTotals.objects.filter(
        skill_name__in=[name for name, _ in skill_ids], hour__gte=clock.now() - RECENT_WINDOW
    )
    for row in rows.filter(pinned=False):
        if skill_id := skill_ids.get((row.skill_name, row.skill_version)):
            totals[skill_id].add(row.outcomes, row.latencies)
    return totals


def version_totals(version: Version, since_period: int, *, routed_only: bool = False, recent: bool = False) -> Totals:
    rows = GateTotals.objects.filter(skill_name=version.skill.name, skill_version=version.number)
    rows = rows.filter(period__gte=since_period)
    rows = rows.filter(pinned=False) if routed_only else rows
    rows = rows.filter(hour__gte=clock.now() - RECENT_WINDOW) if recent else rows
    totals = Totals()
    for outcomes, latencies in rows.values_list("outcomes", "latencies"):
        totals.add(outcomes, latencies)
    return totals

"""Finds the versions whose latest calls have failed, and counts the causes. A cause quotes no payload."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from django.db.models import F, Q, QuerySet, Sum

from skills_app.calls.history.causes import cause_of
from skills_app.calls.history.filters import since, until
from skills_app.calls.runtime import current_snapshot
from skills_app.metrics.chart_totals import ALL_SKILLS, DAY, HOUR, MINUTE
from skills_app.models import Call, CallKind, ChartTotals, Version
from skills_app.stats.detailed_totals import outcome_code
from skills_app.stats.totals import Totals

_CALLS_READ = 100
_CALLS_READ_BEFORE_ROLLBACK = 1000
_MIN_FAILURES = 3
# An upstream refuses some calls in ordinary use, such as a search that finds nothing, so those count only in bulk.
_MIN_FAILED_SHARE, _MIN_REFUSED_SHARE = 0.1, 0.5
_SUCCESSES_TO_RECOVER = 10
_MAX_CAUSES = 5
_COLUMNS = ("skill_name", "skill_version", "agent_name", "status_code", "error_code", "fallback", "audit_trail")


class Cause(NamedTuple):
    text: str
    calls: int
    latest: Call


def _totals(calls: Iterable[Call]) -> Totals:
    totals = Totals()
    for call in calls:
        totals.count(call.status_code or 0, outcome_code(vars(call)), 0)
    return totals


def _causes(failed: Iterable[Call]) -> list[Cause]:
    by_text = defaultdict(list)
    for call in failed:
        by_text[cause_of(call, follows_steps=False)].append(call)
    commonest = sorted(by_text.items(), key=lambda pair: -len(pair[1]))[:_MAX_CAUSES]
    return [Cause(text, len(calls), calls[0]) for text, calls in commonest]


def _has_failed(call: Call) -> bool:
    return bool(call.error_code or call.fallback)


@dataclass(frozen=True)
class FailingVersion:
    skill_name: str
    number: str
    # The latest calls that reached the version, the newest first.
    answered: list[Call]

    @property
    def calls(self) -> int:
        return len(self.answered)

    @property
    def failed(self) -> int:
        return sum(map(_has_failed, self.answered))

    @cached_property
    def causes(self) -> list[Cause]:
        return _causes(filter(_has_failed, self.answered))


def _is_failing(answered: list[Call]) -> bool:
    totals = _totals(answered)
    failed, own = totals.answered - totals.successes, totals.judged - totals.successes
    is_frequent = own >= _MIN_FAILED_SHARE * totals.answered or failed >= _MIN_REFUSED_SHARE * totals.answered
    return failed >= _MIN_FAILURES and is_frequent and any(map(_has_failed, answered[:_SUCCESSES_TO_RECOVER]))


def _answered(calls: QuerySet[Call]) -> Iterator[Call]:
    return (call for call in calls.only(*_COLUMNS) if call.status_code and _totals([call]).answered)


def failing_versions(names: list[str], now: datetime) -> list[FailingVersion]:
    """Judges the versions in use on each skill's latest calls of the past day."""
    recent = Call.objects.filter(since(now - timedelta(days=1)), kind=CallKind.CALL)
    latest = [Q(pk__in=recent.filter(skill_name=name).values("pk")[:_CALLS_READ]) for name in names]
    by_version = defaultdict(list)
    for call in _answered(Call.objects.filter(Q(*latest, _connector=Q.OR))) if names else ():
        by_version[call.skill_name, call.skill_version].append(call)
    skills = current_snapshot().skills
    return [
        FailingVersion(name, version.number, answered)
        for name in names
        if name in skills and skills[name].enabled
        for version in skills[name].versions_in_use()
        if _is_failing(answered := by_version[name, version.number])
    ]


def failing_skills(now: datetime, max_skills: int, among: Collection[str] | None = None) -> list[FailingVersion]:
    """Reads the calls of only those skills whose totals show many failures, in the past minutes or the past day."""
    names: dict[str, None] = {}
    for span, seconds in ((MINUTE, 15 * MINUTE), (HOUR, DAY)):
        rows = ChartTotals.objects.filter(span=span, start__gt=now.timestamp() - seconds - span, failures__gt=0)
        rows = rows.exclude(skill_name=ALL_SKILLS) if among is None else rows.filter(skill_name__in=among)
        totals = rows.values("skill_name").annotate(failed=Sum("failures"), called=Sum("calls") - Sum("invalid"))
        suspects = totals.filter(failed__gte=_MIN_FAILURES).order_by((F("failed") * 1.0 / (F("called") + 10)).desc())
        names |= dict.fromkeys(suspects.values_list("skill_name", flat=True)[:max_skills])
    return failing_versions(list(names)[:max_skills], now)


def causes_before_rollback(version: Version) -> list[Cause]:
    earlier = Call.objects.filter(until(version.status_since), skill_name=version.skill.name)
    latest = Call.objects.filter(pk__in=earlier.values("pk")[:_CALLS_READ_BEFORE_ROLLBACK])
    own = latest.filter(skill_version=version.number, kind=CallKind.CALL).exclude(error_code="", fallback={})
    return _causes(own.only(*_COLUMNS))

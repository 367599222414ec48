"""Finds the versions whose latest calls have failed, and counts the causes. A cause quotes no payload."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import UUID

from django.db.models import Case, F, Sum, Value, When

from skills_app.calls.history.causes import cause_of, error_in_words
from skills_app.calls.history.filters import since, until, with_error_type
from skills_app.calls.runtime import current_snapshot
from skills_app.errors import Code
from skills_app.metrics.chart_totals import ALL_SKILLS, DAY, HOUR, MINUTE
from skills_app.models import Call, CallKind, ChartTotals, Version
from skills_app.stats.detailed_totals import DetailedTotals
from skills_app.stats.totals import DEGRADED, STEP_UNAVAILABLE, SUCCESS, is_answered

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


def _causes(failed: Iterable[Call]) -> list[Cause]:
    by_text = defaultdict(list)
    for call in failed:
        by_text[cause_of(call, follows_steps=False)].append(call)
    # An open breaker comes last, however many calls it stopped, because the other causes opened it.
    breaker = error_in_words(Code.CIRCUIT_OPEN)
    commonest = sorted(by_text.items(), key=lambda pair: (pair[0] == breaker, -len(pair[1])))[:_MAX_CAUSES]
    return [Cause(text, len(calls), calls[0]) for text, calls in commonest]


@dataclass(frozen=True)
class FailingVersion:
    skill_name: str
    number: str
    calls: int
    # The newest comes first.
    failed_ids: list[UUID]

    @property
    def failed(self) -> int:
        return len(self.failed_ids)

    @property
    def causes(self) -> list[Cause]:
        return _causes(Call.objects.filter(pk__in=self.failed_ids).only(*_COLUMNS))


def latest_causes(failing: list[FailingVersion]) -> list[str]:
    """Returns why each version's latest failed call failed."""
    calls = Call.objects.only(*_COLUMNS).in_bulk([each.failed_ids[0] for each in failing])
    return [cause_of(calls[each.failed_ids[0]], follows_steps=False) for each in failing]


def _is_failing(outcomes: list[str]) -> bool:
    totals = DetailedTotals(Counter(outcomes))
    failed, own = len(outcomes) - totals.successes, totals.judged - totals.successes
    is_frequent = own >= _MIN_FAILED_SHARE * len(outcomes) or failed >= _MIN_REFUSED_SHARE * len(outcomes)
    return failed >= _MIN_FAILURES and is_frequent and set(outcomes[:_SUCCESSES_TO_RECOVER]) != {SUCCESS}


def _latest_outcomes(names: list[str], now: datetime) -> defaultdict[tuple[str, str], dict[UUID, str]]:
    """Returns, by skill and version, how each recent call that reached the version ended, the newest first."""
    found = defaultdict[tuple[str, str], dict[UUID, str]](dict)
    if not names:
        return found
    recent = Call.objects.filter(since(now - timedelta(days=1)), kind=CallKind.CALL)
    latest = (recent.filter(skill_name=name).values("pk")[:_CALLS_READ] for name in names)
    # PostgreSQL would read every call for an OR of these, and SQLite takes no LIMIT directly inside a UNION.
    ids = [Call.objects.filter(pk__in=each).order_by().values("pk") for each in latest]
    special = (When(with_error_type(code), then=Value(code)) for code in (DEGRADED, STEP_UNAVAILABLE))
    calls = Call.objects.filter(pk__in=ids[0].union(*ids[1:], all=True))
    rows = calls.values_list("pk", "skill_name", "skill_version", "status_code", Case(*special, default="error_code"))
    for pk, name, number, status, code in rows:
        if is_answered(outcome := f"{status} {code}".strip()):
            found[name, number][pk] = outcome
    return found


def failing_versions(names: list[str], now: datetime) -> list[FailingVersion]:
    """Judges the versions in use on each skill's latest calls of the past day."""
    latest, skills = _latest_outcomes(names, now), current_snapshot().skills
    return [
        FailingVersion(name, version.number, len(outcomes), [pk for pk in outcomes if outcomes[pk] != SUCCESS])
        for name in names
        if name in skills and skills[name].enabled
        for version in skills[name].versions_in_use()
        if _is_failing(list((outcomes := latest[name, version.number]).values()))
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
    # A call that ended later may have been refused because of the rollback.
    own = latest.filter(skill_version=version.number, kind=CallKind.CALL, ended_at__lte=version.status_since)
    return _causes(own.exclude(error_code="", fallback={}).only(*_COLUMNS))

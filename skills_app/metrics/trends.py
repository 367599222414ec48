"""Reads the chart totals for a range of time, and divides them into a chart's columns."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from django.db.models import Sum

from skills_app.metrics.chart_totals import ALL_SKILLS, DAY, HOUR, MINUTE, ChartKey, read_chart_totals
from skills_app.models import ChartTotals
from skills_app.stats.detailed_totals import DetailedTotals


class TimeRange(NamedTuple):
    span: int
    spans_per_column: int
    columns: int


RANGES = {
    "1h": TimeRange(MINUTE, 2, 30),
    "24h": TimeRange(HOUR, 1, 24),
    "7d": TimeRange(DAY, 1, 7),
    "30d": TimeRange(DAY, 1, 30),
}


@dataclass(frozen=True)
class ChartColumn:
    since: datetime
    until: datetime
    totals: DetailedTotals


def default_range(now: datetime) -> str:
    """Returns the default range: "24h", or "1h" if the day's calls would fill only the last column or two."""
    moment = now.timestamp()
    earlier = ChartTotals.objects.filter(span=HOUR, start__range=(moment - DAY, moment - 2 * HOUR))
    lately = ChartTotals.objects.filter(span=MINUTE, start__gt=moment - HOUR)
    return "1h" if not earlier.exists() and lately.exists() else "24h"


class Trends:
    """The chart data for one of RANGES. The last column contains `now`, and so is incomplete."""

    def __init__(self, name: str, now: datetime) -> None:
        self.name, self._range = name, RANGES[name]
        self._width = self._range.span * self._range.spans_per_column
        end = (int(now.timestamp()) // self._width + 1) * self._width
        self._starts = range(end - self._range.columns * self._width, end, self._width)
        self.since = datetime.fromtimestamp(self._starts[0], UTC)

    def columns_of(self, *skills: str) -> dict[str, list[ChartColumn]]:
        keys = (key for name in skills for start in self._starts for key in self._keys(name, start))
        found = read_chart_totals(keys)
        return {name: [self._column(name, start, found) for start in self._starts] for name in skills}

    def _keys(self, skill: str, start: int) -> list[ChartKey]:
        return [ChartKey(self._range.span, each, skill) for each in range(start, start + self._width, self._range.span)]

    def _column(self, skill: str, start: int, found: dict[ChartKey, DetailedTotals]) -> ChartColumn:
        since, until = (datetime.fromtimestamp(moment, UTC) for moment in (start, start + self._width))
        parts = [found[key] for key in self._keys(skill, start) if key in found]
        return ChartColumn(since, until, parts[0] if len(parts) == 1 else DetailedTotals.sum_of(parts))

    def worst_and_busiest(self, max_skills: int) -> list[str]:
        """Returns the names of the top skills, ranked by failures and then by calls."""
        in_range = ChartTotals.objects.filter(span=self._range.span, start__gte=self._starts[0])
        by_skill = in_range.exclude(skill_name=ALL_SKILLS).values("skill_name")
        totals = by_skill.annotate(failed=Sum("failures"), called=Sum("calls"))
        ranked = totals.order_by("-failed", "-called", "skill_name")
        return list(ranked.values_list("skill_name", flat=True)[:max_skills])

"""The data for the charts. Each point and bar links to the list of the calls that it counts."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from skills_app.consequences.sentences import first_few
from skills_app.metrics.chart_totals import ALL_SKILLS
from skills_app.metrics.trends import RANGES, ChartColumn, Trends, default_range
from skills_app.models import CallKind
from skills_app.stats.detailed_totals import DetailedTotals

_RANGE_NAMES = {"1h": _("1 hour"), "24h": _("24 hours"), "7d": _("7 days"), "30d": _("30 days")}
_MAX_HEAT_MAP_ROWS = 12
_MAX_BARS = 8
# The minimum success rate for each colour of the heat map.
_SHADES = {"full": 0.999, "high": 0.95, "middling": 0.8, "low": 0.0}


@dataclass(frozen=True)
class DataPoint:
    column: ChartColumn
    url: str
    # The position as percentages of the plot, measured from its bottom left corner.
    x: float = 0
    y: float | None = None

    @cached_property
    def shade(self) -> str:
        rate = self.column.totals.success_rate
        return "refused" if rate is None else next(name for name, min_rate in _SHADES.items() if rate >= min_rate)

    @property
    def whole_percent(self) -> int:
        """Returns the success rate rounded down, so that 100 means that every call succeeded."""
        totals = self.column.totals
        return 100 * totals.successes // (totals.answered or 1)


class Bar(NamedTuple):
    label: str
    amount: int
    width: float
    url: str
    detail: str = ""


class HeatMapRow(NamedTuple):
    skill: str
    url: str
    total: DetailedTotals
    points: list[DataPoint]


class Charts:
    """The charts for one skill, or for all skills, over a time range such as "24h"."""

    ranges = tuple(_RANGE_NAMES.items())

    def __init__(self, range_name: str, now: datetime, skill: str = ALL_SKILLS) -> None:
        self.range, self.skill = range_name if range_name in RANGES else default_range(now), skill
        self._trends, self._calls_url = Trends(self.range, now), reverse("admin:skills_app_call_changelist")
        self._heat_map_skills = [skill] if skill else self._trends.worst_and_busiest(_MAX_HEAT_MAP_ROWS)
        self._columns = self._trends.columns_of(*{skill, *self._heat_map_skills})
        self.total = DetailedTotals.sum_of(column.totals for column in self._columns[skill])
        self.failed, self.refused = self.total.answered - self.total.successes, self.total.calls - self.total.answered
        self.is_cut_short = len(self._heat_map_skills) == _MAX_HEAT_MAP_ROWS
        self.url = self._url(skill)

    def _url(self, skill: str, column: ChartColumn | None = None, **more: str) -> str:
        times = {"since": column.since, "until": column.until} if column else {"since": self._trends.since}
        timestamps = {name: int(at.timestamp()) for name, at in times.items()}
        query: dict[str, Any] = {"kind": CallKind.CALL, **timestamps, **more}
        return f"{self._calls_url}?{urlencode({'skill_name': skill, **query} if skill else query)}"

    @cached_property
    def axis(self) -> list[str]:
        columns, pattern = self._columns[self.skill], "%H:%M" if self.range.endswith("h") else "%m-%d"
        shown = (columns[0], columns[len(columns) // 2], columns[-1])
        # A daily column covers a UTC day, so its label is the local date at noon UTC.
        offset = timedelta(hours=0 if self.range.endswith("h") else 12)
        return [timezone.localtime(column.since + offset).strftime(pattern) for column in shown]

    @cached_property
    def heat_map(self) -> list[HeatMapRow]:
        return [
            HeatMapRow(
                name,
                self._url(name),
                DetailedTotals(sum((column.totals.outcomes for column in self._columns[name]), Counter())),
                [DataPoint(column, self._url(name, column)) for column in self._columns[name]],
            )
            for name in self._heat_map_skills
        ]

    def _bars(self, counts: list[tuple[str, int]], parameter: str) -> list[Bar]:
        return [
            Bar(label, count, 100 * count / counts[0][1], self._url(self.skill, None, **{parameter: label}))
            for label, count in counts
        ]

    @cached_property
    def error_types(self) -> list[Bar]:
        skills = {code: [name for name, _ in found] for code, found in self.total.skills_by_error().items()}
        bars = self._bars(self.total.error_types.most_common(), "error_type")
        return [bar._replace(detail=first_few(skills[bar.label])) if bar.label in skills else bar for bar in bars]

    @cached_property
    def callers(self) -> list[Bar]:
        return self._bars(self.total.agents.most_common(_MAX_BARS), "agent_name")

    @cached_property
    def invalid_fields(self) -> list[Bar]:
        url = self._url(self.skill, None, error_type="VALIDATION_FAILED")
        return [bar._replace(url=url) for bar in self._bars(self.total.invalid_fields.most_common(_MAX_BARS), "field")]

    @cached_property
    def consumed(self) -> list[tuple[str, int]]:
        return sorted(self.total.consumed.items())

    @cached_property
    def highest_p95(self) -> int:
        return max(1, *(column.totals.p95_ms or 0 for column in self._columns[self.skill]))

    @cached_property
    def p95_points(self) -> list[DataPoint]:
        columns, points = self._columns[self.skill], []
        for index, column in enumerate(columns):
            height = None if (p95 := column.totals.p95_ms) is None else 100 * p95 / self.highest_p95
            points.append(DataPoint(column, self._url(self.skill, column), 100 * (index + 0.5) / len(columns), height))
        return points

    @property
    def p95_path(self) -> str:
        """Returns the SVG path of the p95 line, with a gap at each column that has no p95."""
        moves, command = [], "M"
        for point in self.p95_points:
            if point.y is not None:
                moves.append(f"{command}{point.x:.1f} {100 - point.y:.1f}")
            command = "M" if point.y is None else "L"
        return "".join(moves)

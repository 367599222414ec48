"""Adds sealed calls to the tallies, and reads them back."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from skills_app.infra.rows import Row, select_rows
from skills_app.models import Skill, Tally
from skills_app.stats.detailed_totals import Figures

EVER, MINUTE, HOUR, DAY = 0, 60, 3600, 86_400
ALL_SKILLS = ""
_SECONDS_KEPT = {MINUTE: 2 * HOUR, HOUR: 2 * DAY, DAY: 32 * DAY}


class Place(NamedTuple):
    span: int
    start: int
    skill_name: str
    skill_version: str = ""

    @property
    def key(self) -> str:
        return f"{self.span} {self.start} {self.skill_name}@{self.skill_version}"


def read_tallies(places: Iterable[Place]) -> dict[Place, Figures]:
    by_key = {place.key: place for place in places}
    rows = select_rows(Tally, ("key", "figures"), list(by_key))
    return {by_key[row["key"]]: Figures.from_stored(row["figures"]) for row in rows}


def tallies_with(calls: list[Row]) -> list[Row]:
    """The rows to save. A name that no skill has is left out, since a caller could send any."""
    groups = defaultdict[tuple[int, str, str], Figures](Figures)
    unrouted = {call["skill_name"] for call in calls if not call["skill_version"]}
    registered = set(Skill.objects.filter(name__in=unrouted).values_list("name", flat=True))
    for call in calls:
        name = call["skill_name"] if call["skill_version"] or call["skill_name"] in registered else ALL_SKILLS
        groups[int(call["created_at"].timestamp()) // MINUTE * MINUTE, name, call["skill_version"]].count_call(call)
    parts = defaultdict[Place, list[Figures]](list)
    for (minute, name, version), figures in groups.items():
        parts[Place(EVER, 0, name, version)].append(figures)
        for span in _SECONDS_KEPT:
            for scope in {name, ALL_SKILLS}:
                parts[Place(span, minute // span * span, scope)].append(figures)
    stored, rows = read_tallies(parts), []
    for place, added in parts.items():
        total = stored.get(place) or Figures()
        for figures in added:
            total.include(figures)
        counts = {
            "calls": total.calls,
            "failures": total.answered - total.successes,
            "invalid": total.failed_validation,
        }
        rows.append({"key": place.key, **place._asdict(), **counts, "figures": total.as_stored()})
    return rows


def erase_old_tallies(now: datetime) -> None:
    for span, seconds in _SECONDS_KEPT.items():
        Tally.objects.filter(span=span, start__lt=now.timestamp() - seconds).delete()

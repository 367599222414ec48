"""Chart totals: what charts and metrics count about calls, in addition to what a gate counts."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from skills_app.errors import Code
from skills_app.formats.jsontext import to_json
from skills_app.stats.totals import DEGRADED, STEP_UNAVAILABLE, STEP_UNAVAILABLE_KEY, Totals, is_failure

# At most this many names of resources or of invalid fields are stored, because upstreams and callers choose them.
_MAX_NAMES = 50
_BOUNDED = ("consumed", "invalid_fields")
_BY_NAME = ("agents", "error_skills", *_BOUNDED)
_MAX_SKILLS_PER_ERROR = 10


def outcome_code(call: Mapping[str, Any]) -> str:
    if call["fallback"]:
        return DEGRADED
    if call["error_code"] and any(STEP_UNAVAILABLE_KEY in stage for stage in call["audit_trail"]):
        return STEP_UNAVAILABLE
    return str(call["error_code"])


@dataclass
class DetailedTotals(Totals):
    # The total duration of the calls that `latencies` counts.
    milliseconds: int = 0
    retries: int = 0
    agents: Counter[str] = field(default_factory=Counter)
    consumed: Counter[str] = field(default_factory=Counter)
    invalid_fields: Counter[str] = field(default_factory=Counter)
    # In the totals of all skills: the calls of each error type and skill, under keys such as "TIMEOUT find_order".
    error_skills: Counter[str] = field(default_factory=Counter)

    # Unlike a gate, charts and alerts count NOT_CONFIGURED as a failure, because someone has to correct it.
    _is_failure = staticmethod(is_failure)

    def count_call(self, call: Mapping[str, Any]) -> None:
        if self.count(call["status_code"], outcome_code(call), call["duration_ms"]):
            self.milliseconds += call["duration_ms"]
        self.retries += call["retry_count"]
        self.agents[call["agent_name"]] += 1
        if call["consumed_resources"]:
            self.consumed.update({name: n for name, n in call["consumed_resources"].items() if not isinstance(n, str)})
        if call["invalid_fields"]:
            self.invalid_fields.update(call["invalid_fields"])

    def include(self, other: "DetailedTotals") -> None:
        self.milliseconds += other.milliseconds
        self.retries += other.retries
        for name in ("outcomes", "latencies", *_BY_NAME):
            if more := getattr(other, name):
                getattr(self, name).update(more)

    @classmethod
    def sum_of(cls, parts: Iterable["DetailedTotals"]) -> "DetailedTotals":
        total = cls()
        for part in parts:
            total.include(part)
        return total

    @classmethod
    def from_stored(cls, text: str) -> "DetailedTotals":
        stored = json.loads(text)
        stored["latencies"] = dict(zip(map(int, stored["latencies"]), stored["latencies"].values(), strict=True))
        counters: dict[str, Any] = {name: Counter(stored.get(name)) for name in ("outcomes", "latencies", *_BY_NAME)}
        return cls(milliseconds=stored["milliseconds"], retries=stored["retries"], **counters)

    def as_stored(self) -> str:
        bounded = {name: dict(getattr(self, name).most_common(_MAX_NAMES)) for name in _BOUNDED}
        by_error = self.skills_by_error().items()
        commonest = {
            f"{code} {name}": calls for code, skills in by_error for name, calls in skills[:_MAX_SKILLS_PER_ERROR]
        }
        return to_json(vars(self) | bounded | {"error_skills": commonest})

    def skills_by_error(self) -> dict[str, list[tuple[str, int]]]:
        """Returns the skills that had each type of error, with their numbers of calls, the largest first."""
        found: dict[str, list[tuple[str, int]]] = {}
        for key, calls in self.error_skills.most_common():
            code, _, name = key.partition(" ")
            found.setdefault(code, []).append((name, calls))
        return found

    @property
    def failed_validation(self) -> int:
        return self._with_code((Code.VALIDATION_FAILED,))

    @property
    def error_types(self) -> Counter[str]:
        types = Counter[str]()
        for key, count in self.errors:
            types[key.partition(" ")[2]] += count
        return types

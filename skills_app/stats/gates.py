"""Gates: what a version's calls must show before it gets more users. A gate judges the outcomes that callers got."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from skills_app.formats.durations import format_duration, parse_duration, rough_duration
from skills_app.messages import joined, msg, phrase
from skills_app.stats.comparison import Z_99, difference_interval, wilson
from skills_app.stats.totals import Totals

MAX_CALLS, MAX_MILLISECONDS = 1_000_000_000, 86_400_000
_MIN_REFUSALS, _MIN_TO_COMPARE = 5, 20


def as_percent(ratio: float) -> str:
    return f"{round(ratio * 100, 2):g}%"


def gate_fields(given: dict[str, Any]) -> dict[str, Any]:
    """Converts limits as the API writes them to fields of `Gate`."""
    hold = {"hold_seconds": parse_duration(given["hold"])} if "hold" in given else {}
    return {name: value for name, value in given.items() if name != "hold"} | hold


@dataclass(frozen=True)
class Gate:
    hold_seconds: int
    min_calls: int
    success_rate: float
    p95_ms: int | None
    # The share of shadows that may differ or fail. With None, the gate needs no shadows.
    max_differing: float | None = None

    def as_dict(self) -> dict[str, Any]:
        limits = asdict(self)
        return {"hold": format_duration(limits.pop("hold_seconds")), **limits}

    def is_looser_than(self, other: "Gate") -> bool:
        return (
            self.hold_seconds < other.hold_seconds
            or self.min_calls < other.min_calls
            or self.success_rate < other.success_rate
            or (self.p95_ms or math.inf) > (other.p95_ms or math.inf)
            or (
                other.max_differing is not None
                and (self.max_differing is None or self.max_differing > other.max_differing)
            )
        )

    def failures(self, totals: Totals, baseline: Totals, z: float = 0) -> list[str]:
        """Describes how the calls fail the gate, which nobody can waive. `baseline` is the older version's totals.

        By default any number of calls is enough. With the z-score `z`, a failure must hold at that confidence.
        """
        found: list[str] = []
        if totals.judged and _upper_bound(totals.successes, totals.judged, z) < self.success_rate:
            facts = {"good": totals.successes, "calls": totals.judged, "gate": as_percent(self.success_rate)}
            found.append(msg("{good} of {calls} calls succeeded, and the gate asks for {gate}.", **facts))
        is_slow = self.p95_ms is not None and (p95 := totals.p95_ms or 0) > self.p95_ms
        if is_slow and _upper_bound(totals.judged - totals.slower_than(self.p95_ms or 0), totals.judged, z) < 0.95:
            found.append(msg("Its p95 is {p95:,} ms, and the gate allows {gate:,} ms.", p95=p95, gate=self.p95_ms))
        return found + _too_many_refusals(totals, baseline, z)

    def shortfalls(self, totals: Totals, seconds_held: float) -> list[str]:
        """Describes the time and the calls that the version still lacks. An owner may waive these."""
        found: list[str] = []
        if seconds_held < self.hold_seconds:
            left = rough_duration(self.hold_seconds - seconds_held)
            found.append(msg("It must stay in staging {left} more.", left=left))
        if totals.successes < self.min_calls:
            facts = {"good": totals.successes, "gate": self.min_calls}
            found.append(msg("It has {good} of the {gate} successful calls needed.", **facts))
        return found

    def shadow_failures(self, differing: int, shadows: int, path: str) -> list[str]:
        """`differing` includes the shadows that failed. `path` is where most of the others differed, or ""."""
        if self.max_differing is None or not shadows or differing / shadows <= self.max_differing:
            return []
        facts = {"differing": differing, "shadows": shadows, "gate": as_percent(self.max_differing)}
        text = phrase("{differing:,} of {shadows:,} shadows differed or failed, and the gate allows {gate}.")
        return [joined((msg(text, **facts), path and msg("Most differed at {path}.", path=path)))]

    def shadow_shortfalls(self, shadows: int) -> list[str]:
        if self.max_differing is None or shadows >= (needed := max(self.min_calls, 1)):
            return []
        return [msg("It has {count} of the {gate} shadows needed.", count=shadows, gate=needed)]


def _upper_bound(hits: int, trials: int, z: float) -> float:
    """Returns the upper end of the rate's confidence interval, or the observed rate if `z` is 0."""
    return wilson(hits, trials, z)[1] if z else hits / trials


def is_significantly_higher(own: tuple[int, int], other: tuple[int, int], z: float) -> bool:
    """Returns whether the rate `own` exceeds `other` with at least 99% confidence. Each is (hits, trials)."""
    return own[0] >= _MIN_REFUSALS and other[1] > 0 and difference_interval(own, other, max(z, Z_99))[0] > 0


def _too_many_refusals(totals: Totals, baseline: Totals, z: float) -> list[str]:
    """Judges the upstream's refusals against the older version's, as some are callers' mistakes, like a wrong id."""
    refused, calls = own = totals.upstream_4xx, totals.answered
    if is_significantly_higher(own, (baseline.upstream_4xx, baseline.answered), z):
        text = phrase("The upstream refused {refused} of {calls} calls, against {old} of {all} on the older version.")
        return [msg(text, refused=refused, calls=calls, old=baseline.upstream_4xx, all=baseline.answered)]
    can_compare = baseline.answered >= _MIN_TO_COMPARE or 2 * baseline.upstream_4xx > baseline.answered
    if refused and _upper_bound(calls - refused, calls, z) < 0.5 and not (can_compare and totals.successes):
        return [msg("The upstream refused {refused} of {calls} calls.", refused=refused, calls=calls)]
    return []

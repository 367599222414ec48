"""What a version's calls must show before it reaches more users."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from skills_app.contracts.durations import format_duration, rough_duration
from skills_app.contracts.totals import Totals
from skills_app.messages import msg

MOST_CALLS, MOST_MILLISECONDS = 1_000_000_000, 86_400_000


def as_percent(ratio: float) -> str:
    return f"{round(ratio * 100, 2):g}%"


@dataclass(frozen=True)
class Gate:
    hold_seconds: int
    min_calls: int
    success_rate: float
    p95_ms: int | None

    def as_dict(self) -> dict[str, Any]:
        limits = asdict(self)
        return {"hold": format_duration(limits.pop("hold_seconds")), **limits}

    def is_looser_than(self, other: "Gate") -> bool:
        return (
            self.hold_seconds < other.hold_seconds
            or self.min_calls < other.min_calls
            or self.success_rate < other.success_rate
            or (self.p95_ms or math.inf) > (other.p95_ms or math.inf)
        )

    def failures(self, totals: Totals) -> list[str]:
        """What the calls so far get wrong, however few they are. Nothing waives these."""
        found: list[str] = []
        if (rate := totals.success_rate) is not None and rate < self.success_rate:
            facts = {"good": totals.successes, "calls": totals.judged, "gate": as_percent(self.success_rate)}
            found.append(msg("{good} of {calls} calls succeeded, and the gate asks for {gate}.", **facts))
        if self.p95_ms is not None and (p95 := totals.p95_ms or 0) > self.p95_ms:
            found.append(msg("Its p95 is {p95:,} ms, and the gate allows {gate:,} ms.", p95=p95, gate=self.p95_ms))
        return found

    def shortfalls(self, totals: Totals, seconds_held: float) -> list[str]:
        """What time and traffic would put right, and an owner may waive."""
        found: list[str] = []
        if seconds_held < self.hold_seconds:
            found.append(
                msg("It must stay in staging {left} more.", left=rough_duration(self.hold_seconds - seconds_held))
            )
        if totals.successes < self.min_calls:
            found.append(
                msg("It has {good} of the {gate} successful calls needed.", good=totals.successes, gate=self.min_calls)
            )
        return found

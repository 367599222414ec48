"""Compares the calls of two versions, with confidence intervals."""

import math
from dataclasses import dataclass
from enum import StrEnum

from skills_app.messages import phrase
from skills_app.stats.totals import Totals, bucket_floor

Z_95, Z_99, Z_999 = 1.96, 2.576, 3.291
MIN_CALLS = 30
# Differences smaller than these are not worth a decision.
_SAME_RATE = 0.02
_SAME_LATENCY_FACTOR, _SAME_LATENCY_MS = 1.25, 10


class Conclusion(StrEnum):
    BETTER = phrase("better")
    WORSE = phrase("worse")
    SAME = phrase("about the same")
    TOO_EARLY = phrase("too early to tell")


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    # This is None when there are too few calls to give an upper bound.
    high: float | None


@dataclass(frozen=True)
class Measure:
    name: str
    older: Estimate | None
    newer: Estimate | None
    # How the newer version compares with the older.
    conclusion: Conclusion


def wilson(hits: int, trials: int, z: float) -> tuple[float, float]:
    centre = (hits + z * z / 2) / (trials + z * z)
    spread = z * math.sqrt(hits * (trials - hits) / trials + z * z / 4) / (trials + z * z)
    return max(centre - spread, 0), min(centre + spread, 1)


def difference_interval(first: tuple[int, int], second: tuple[int, int], z: float) -> tuple[float, float]:
    """Returns Newcombe's interval for the first rate minus the second. Each rate is given as (hits, trials)."""
    (p, (p_low, p_high)), (q, (q_low, q_high)) = ((k / n, wilson(k, n, z)) for k, n in (first, second))
    return p - q - math.hypot(p - p_low, q_high - q), p - q + math.hypot(p_high - p, q - q_low)


def compare(older: Totals, newer: Totals) -> list[Measure]:
    successes = (older.successes, older.answered), (newer.successes, newer.answered)
    return [
        _rates("success_rate", *successes, more_is_better=True),
        _rates("invalid_rate", (older.invalid, older.attempted), (newer.invalid, newer.attempted)),
        _latencies("p50_ms", older, newer, 50),
        _latencies("p95_ms", older, newer, 95),
        _rates("denied_rate", older.denials, newer.denials),
    ]


def _rates(name: str, older: tuple[int, int], newer: tuple[int, int], more_is_better: bool = False) -> Measure:
    conclusion = Conclusion.TOO_EARLY
    if min(older[1], newer[1]) >= MIN_CALLS:
        low, high = difference_interval(newer, older, Z_95)
        if low > 0 or high < 0:
            conclusion = Conclusion.BETTER if (low > 0) == more_is_better else Conclusion.WORSE
        elif max(-low, high) <= _SAME_RATE:
            conclusion = Conclusion.SAME
    old, new = (Estimate(k / n, *wilson(k, n, Z_95)) if n else None for k, n in (older, newer))
    return Measure(name, old, new, conclusion)


def _quantile(totals: Totals, percent: int) -> Estimate | None:
    """Returns a latency percentile with its 95% confidence interval, widened to the edges of the latency buckets."""
    if (value := totals.percentile(percent)) is None:
        return None
    calls, share = totals.latencies.total(), percent / 100
    spread = Z_95 * math.sqrt(calls * share * (1 - share))
    low = totals.latency_at(math.floor(calls * share - spread))
    return Estimate(value, bucket_floor(low or 0), totals.latency_at(math.ceil(calls * share + spread) + 1))


def _latencies(name: str, older: Totals, newer: Totals, percent: int) -> Measure:
    old, new, conclusion = _quantile(older, percent), _quantile(newer, percent), Conclusion.TOO_EARLY
    if old and new and min(older.judged, newer.judged) >= MIN_CALLS:
        old_high, new_high = (math.inf if estimate.high is None else estimate.high for estimate in (old, new))
        lowest = min(old.low, new.low)
        if max(old_high, new_high) <= max(lowest * _SAME_LATENCY_FACTOR, lowest + _SAME_LATENCY_MS):
            conclusion = Conclusion.SAME
        elif new.low > old_high:
            conclusion = Conclusion.WORSE
        elif new_high < old.low:
            conclusion = Conclusion.BETTER
    return Measure(name, old, new, conclusion)

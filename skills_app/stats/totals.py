"""Counts of calls that can be added together: how they ended, and how long they took."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate

from skills_app.errors import Code

SUCCESS = "200"
# Stands in the place of an error code when a fallback answered.
DEGRADED = "DEGRADED"
# The caller's arguments were turned down, by the schema or by the upstream.
_INVALID = (Code.VALIDATION_FAILED, Code.UPSTREAM_REJECTED)
_UPSTREAM_4XX = (Code.UPSTREAM_REJECTED, Code.RATE_LIMIT_EXCEEDED)
# Skillward itself turned the call away. A version can cause that, by a new consent, tag, step or max_concurrency.
_DENIED = (Code.POLICY_DENIED, Code.CONSENT_REQUIRED, Code.FORBIDDEN, Code.SKILL_NOT_FOUND, Code.STALE, Code.THROTTLED)


def outcome_key(status_code: int, error_code: str) -> str:
    return f"{status_code} {error_code}".strip()


def is_failure(key: str) -> bool:
    """The version's own failure, as opposed to its caller's or the platform's."""
    code = key.partition(" ")[2]
    return code == DEGRADED or (key.startswith("5") and code != Code.UNAVAILABLE)


def latency_bucket(duration_ms: int) -> int:
    """Rounded up to two significant digits, so a figure is at most 10% high and round limits are met exactly."""
    step = 10 ** max(len(str(duration_ms)) - 2, 0)
    return -(-duration_ms // step) * step


def bucket_floor(bucket: int) -> int:
    """The shortest duration that a bucket holds."""
    return bucket + 1 - 10 ** max(len(str(max(bucket - 1, 0))) - 2, 0)


@dataclass
class Totals:
    outcomes: Counter[str] = field(default_factory=Counter)
    # Of successes and failures, by bucket.
    latencies: Counter[int] = field(default_factory=Counter)

    def count(self, status_code: int, error_code: str, duration_ms: int) -> bool:
        """Returns whether its duration counts too."""
        key = outcome_key(status_code, error_code)
        self.outcomes[key] += 1
        if is_judged := key == SUCCESS or is_failure(key):
            self.latencies[latency_bucket(duration_ms)] += 1
        return is_judged

    def add(self, outcomes: dict[str, int], latencies: dict[str, int]) -> None:
        self.outcomes.update(outcomes)
        self.latencies.update({int(bucket): count for bucket, count in latencies.items()})

    def _with_code(self, codes: Iterable[str]) -> int:
        return sum(count for key, count in self.outcomes.items() if key.partition(" ")[2] in codes)

    @property
    def calls(self) -> int:
        return self.outcomes.total()

    @property
    def successes(self) -> int:
        return self.outcomes[SUCCESS]

    @property
    def judged(self) -> int:
        return self.successes + sum(count for key, count in self.outcomes.items() if is_failure(key))

    @property
    def answered(self) -> int:
        """The calls that the version was given: those that are judged, and those that its upstream refused."""
        return self.judged + self.upstream_4xx

    @property
    def success_rate(self) -> float | None:
        """As its callers met it, so the upstream's refusals count against it."""
        return self.successes / self.answered if self.answered else None

    @property
    def invalid(self) -> int:
        return self._with_code(_INVALID)

    @property
    def upstream_4xx(self) -> int:
        return self._with_code(_UPSTREAM_4XX)

    @property
    def refused(self) -> int:
        return self._with_code({*_INVALID, *_UPSTREAM_4XX})

    @property
    def attempted(self) -> int:
        """The calls whose end says something about the version."""
        return self.judged + self.refused

    @property
    def denials(self) -> tuple[int, int]:
        """How many calls Skillward turned away, and of how many."""
        denied = self._with_code(_DENIED)
        return denied, denied + self.attempted

    def slower_than(self, duration_ms: int) -> int:
        return sum(count for bucket, count in self.latencies.items() if bucket > duration_ms)

    @property
    def errors(self) -> list[tuple[str, int]]:
        return [(key, count) for key, count in self.outcomes.most_common() if key != SUCCESS]

    @property
    def p95_ms(self) -> int | None:
        return self.percentile(95)

    def percentile(self, percent: int) -> int | None:
        return self.latency_at(math.ceil(self.latencies.total() * percent / 100))

    def latency_at(self, rank: int) -> int | None:
        """The bucket of the call with this rank, from 1 for the fastest."""
        buckets = sorted(self.latencies)
        reached = zip(buckets, accumulate(self.latencies[bucket] for bucket in buckets), strict=True)
        return next((bucket for bucket, count in reached if count >= rank >= 1), None)

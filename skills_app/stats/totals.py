"""Counts of calls that can be added together: how they ended, and how long they took."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from typing import Any

from skills_app.errors import Code

SUCCESS = "200"
# This takes the place of the error code when a fallback answered.
DEGRADED = "DEGRADED"
# This takes its place when a workflow could not start, because a step was switched off, withdrawn or changed. The
# stage that refused the call then has the key below.
STEP_UNAVAILABLE, STEP_UNAVAILABLE_KEY = "STEP_UNAVAILABLE", "step_unavailable"
# The stage of a call's audit trail in which its result is checked against its guarantees.
GUARANTEES_STAGE = "check_guarantees"
# With these codes, the schema or the upstream refused the caller's input.
_INVALID = (Code.VALIDATION_FAILED, Code.UPSTREAM_REJECTED)
_UPSTREAM_4XX = (Code.UPSTREAM_REJECTED, Code.RATE_LIMIT_EXCEEDED)
# With these, Skillward refused the call. A version can cause that by adding a consent, tag, step or max_concurrency.
_DENIED = (
    *(Code.POLICY_DENIED, Code.CONSENT_REQUIRED, Code.CONNECTION_REQUIRED, Code.FORBIDDEN),
    *(Code.SKILL_NOT_FOUND, Code.STALE, Code.THROTTLED, Code.RESULT_WITHHELD),
)


@cache
def is_failure(key: str) -> bool:
    """Returns whether an outcome is a failure of the skill, rather than of its caller or of Skillward."""
    code = key.partition(" ")[2]
    return code in (DEGRADED, STEP_UNAVAILABLE) or (key.startswith("5") and code != Code.UNAVAILABLE)


@cache
def is_version_failure(key: str) -> bool:
    """Leaves out NOT_CONFIGURED, which is a fault of the installation and says nothing about the version."""
    return is_failure(key) and key.partition(" ")[2] != Code.NOT_CONFIGURED


@cache
def is_answered(key: str) -> bool:
    """Returns whether a call with this outcome reached the skill: it succeeded, failed or was refused upstream."""
    return key == SUCCESS or is_failure(key) or key.partition(" ")[2] in _UPSTREAM_4XX


def broken_guarantees(audit_trail: list[dict[str, Any]]) -> list[str] | None:
    """Returns the names of the guarantees that a call's result broke, or None if it was not checked against any."""
    for stage in audit_trail:
        if stage["step"] == GUARANTEES_STAGE:
            return stage.get("broken", [])
    return None


def latency_bucket(duration_ms: int) -> int:
    """Rounds up to two significant digits. A latency is then at most 10% too high, and round limits stay exact."""
    step = 10 ** max(len(str(duration_ms)) - 2, 0)
    return -(-duration_ms // step) * step


def bucket_floor(bucket: int) -> int:
    """Returns the shortest duration that a bucket holds."""
    return bucket + 1 - 10 ** max(len(str(max(bucket - 1, 0))) - 2, 0)


@dataclass
class Totals:
    # The number of calls with each status and error code, under keys such as "200" and "504 TIMEOUT".
    outcomes: Counter[str] = field(default_factory=Counter)
    # The number of calls in each latency bucket. Only successes and the version's own failures are counted.
    latencies: Counter[int] = field(default_factory=Counter)

    _is_failure = staticmethod(is_version_failure)

    def count(self, status_code: int, error_code: str, duration_ms: int) -> bool:
        """Counts one call, and returns whether its duration was counted too."""
        key = f"{status_code} {error_code}".strip()
        self.outcomes[key] += 1
        if is_judged := key == SUCCESS or self._is_failure(key):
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
        """Counts the successes and the version's own failures."""
        return self.successes + sum(count for key, count in self.outcomes.items() if self._is_failure(key))

    @property
    def answered(self) -> int:
        return self.judged + self.upstream_4xx

    @property
    def success_rate(self) -> float | None:
        """Returns the success rate as callers saw it, so the upstream's refusals count against it."""
        return self.successes / answered if (answered := self.answered) else None

    @property
    def invalid(self) -> int:
        return self._with_code(_INVALID)

    @property
    def upstream_4xx(self) -> int:
        return self._with_code(_UPSTREAM_4XX)

    @property
    def invalid_or_upstream_4xx(self) -> int:
        return self._with_code({*_INVALID, *_UPSTREAM_4XX})

    @property
    def attempted(self) -> int:
        """Counts the calls whose outcome says something about the version: `answered`, plus invalid inputs."""
        return self.judged + self.invalid_or_upstream_4xx

    @property
    def denials(self) -> tuple[int, int]:
        """Returns how many calls Skillward refused, and out of how many."""
        denied = self._with_code(_DENIED)
        return denied, denied + self.attempted

    def slower_than(self, duration_ms: int) -> int:
        return sum(count for bucket, count in self.latencies.items() if bucket > duration_ms)

    @property
    def errors(self) -> list[tuple[str, int]]:
        return [(key, count) for key, count in self.outcomes.most_common() if key != SUCCESS]

    @property
    def p50_ms(self) -> int | None:
        return self.percentile(50)

    @property
    def p95_ms(self) -> int | None:
        return self.percentile(95)

    def percentile(self, percent: int) -> int | None:
        return self.latency_at(math.ceil(self.latencies.total() * percent / 100))

    def latency_at(self, rank: int) -> int | None:
        """Returns the latency bucket of the call with this rank. The fastest call has rank 1."""
        buckets = sorted(self.latencies)
        position = bisect_left(list(accumulate(map(self.latencies.__getitem__, buckets))), rank)
        return buckets[position] if rank >= 1 and position < len(buckets) else None

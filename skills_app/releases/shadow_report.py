"""Reads a staging version's shadows as an owner has chosen to: without the ignored paths, and without noise."""

from collections import Counter
from functools import cache
from typing import Any, NamedTuple

from skills_app.errors import Code
from skills_app.formats.json_differences import ChangeKind
from skills_app.formats.jsontext import from_json
from skills_app.formats.tolerances import Tolerance, tolerance_problem
from skills_app.infra.clock import now
from skills_app.messages import joined, msg, phrase
from skills_app.models import Rollout, ShadowSample, ShadowTotals, Version
from skills_app.stats.shadow_counts import (
    BUSY,
    COPY_TOO_LARGE,
    NEEDS_APPROVAL,
    ORIGINAL_FAILED,
    WRITES,
    ChangedPath,
    ShadowCounts,
    paths_in,
)

_MAX_PATHS_LISTED = 50
_SKIP_REASONS: dict[str, str] = {
    BUSY: msg("Dropped to make room for real calls"),
    ORIGINAL_FAILED: msg("The real call failed"),
    COPY_TOO_LARGE: msg("The real call was too large to copy"),
    NEEDS_APPROVAL: msg("It would need approval"),
    WRITES: msg("One of its steps writes"),
    Code.POLICY_DENIED: msg("A rule denied it"),
    Code.CONSENT_REQUIRED: msg("The user has not consented to it"),
    Code.CONNECTION_REQUIRED: msg("The user has no connection that works for it"),
    Code.SKILL_NOT_FOUND: msg("The agent may not call it, or one of its steps"),
    Code.NOT_CONFIGURED: msg("A destination, a variable or a worker is missing"),
    Code.CIRCUIT_OPEN: msg("Its circuit breaker is open"),
    Code.STALE: msg("The rollout or a rule changed meanwhile"),
}


class PathCount(NamedTuple):
    path: str
    calls: int

    @property
    def can_be_ignored(self) -> bool:
        return not tolerance_problem("ignore", self.path)


class ShadowReport:
    def __init__(self, rollout: Rollout, counts: ShadowCounts) -> None:
        self.rollout, self.counts = rollout, counts
        self._is_ignored = cache(Tolerance(rollout.shadow_ignore, rollout.shadow_unordered).allows)
        paths, uncounted = Counter[str](), Counter[ChangedPath]()
        # The changes that count as differences.
        self.counted: set[ChangedPath] = set()
        self.differing = 0
        for key, calls in counts.groups.items():
            self.counted.update(counted := self.counted_in(key))
            self.differing += calls * bool(counted)
            paths.update(dict.fromkeys((each.path for each in counted), calls))
            uncounted.update(dict.fromkeys(set(paths_in(key)).difference(counted), calls))
        uncounted.update({paths_in(key)[0]: calls for key, calls in counts.varied.items()})
        noise, ignored = Counter[str](), Counter[str]()
        for each, calls in uncounted.items():
            # One call may have several kinds of change at a path, so their counts are not added.
            found = ignored if self._is_ignored(each.kind, each.path) else noise
            found[each.path] = max(found[each.path], calls)
        self.paths, self.noise, self.ignored = (
            [PathCount(*each) for each in found.most_common(_MAX_PATHS_LISTED)] for found in (paths, noise, ignored)
        )
        self.compared, self.failed, self.skipped = counts.groups.total(), counts.failures.total(), counts.skips.total()
        self.same, self.dropped = self.compared - self.differing, counts.skips[BUSY]

    @property
    def reordered(self) -> set[str]:
        """Returns the paths in `paths` at which a list had another order."""
        return {each.path for each in self.counted if each.kind == ChangeKind.ORDER}

    def counted_in(self, key: str) -> list[ChangedPath]:
        """Returns those of a group's paths that count as differences."""
        heeded = (each for each in paths_in(key) if not self._is_ignored(each.kind, each.path))
        return [each for each in heeded if not self.counts.is_noise(each)]

    @property
    def is_empty(self) -> bool:
        return not (self.compared or self.failed or self.skipped)

    @property
    def summary(self) -> str:
        facts = {"calls": self.compared + self.failed, "same": self.same}
        if not facts["calls"]:
            return msg("No call has been compared yet.")
        sentences = [msg("It did the same as the active version in {same:,} of {calls:,} real calls.", **facts)]
        if self.paths:
            text = phrase("It differed in {count:,}, most often at {path}.")
            sentences.append(msg(text, count=self.differing, path=self.paths[0].path))
        return joined([*sentences, msg("It failed in {count:,}.", count=self.failed) if self.failed else ""])

    @property
    def failure_codes(self) -> list[tuple[str, int]]:
        return self.counts.failures.most_common()

    @property
    def skip_reasons(self) -> list[tuple[str, int]]:
        return [(_SKIP_REASONS.get(reason, reason), calls) for reason, calls in self.counts.skips.most_common()]


def shadow_reports(versions: list[Version]) -> dict[Version, ShadowReport]:
    stored = dict(ShadowTotals.objects.filter(version__in=versions).values_list("version", "counts"))
    return {
        version: ShadowReport(version.skill.rollout, ShadowCounts.from_stored(stored.get(version.pk, {})))
        for version in versions
    }


def shadow_report(version: Version) -> ShadowReport:
    return shadow_reports([version])[version]


def read_samples(version: Version, report: ShadowReport, limit: int) -> list[dict[str, Any]]:
    """Returns the newest samples that still count, with every group's newest first. They are payloads."""
    seen, ranked = Counter[Any](), []
    rows = ShadowSample.objects.filter(version=version, erase_at__gt=now())
    for pk, key, code in rows.order_by("-pk").values_list("pk", "paths", "error_code"):
        if (counted := tuple(report.counted_in(key))) or code:
            ranked.append((seen[counted, code], pk))
            seen[counted, code] += 1
    chosen = [pk for _, pk in sorted(ranked, key=lambda pair: pair[0])[:limit]]
    found = rows.in_bulk(chosen)
    return [_as_dict(found[pk], report) for pk in chosen if pk in found]


def _as_dict(sample: ShadowSample, report: ShadowReport) -> dict[str, Any]:
    content, counted = from_json(sample.content), report.counted_in(sample.paths)
    changes = [each for each in content.get("changes", ()) if (each["kind"], each["path"], each["part"]) in counted]
    paths = list(dict.fromkeys(each.path for each in counted))
    return content | {"call_id": sample.pk, "paths": paths, "changes": changes, "error_code": sample.error_code or None}

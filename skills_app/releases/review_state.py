"""A version's review state (its approvals and rejection) and gate state (what its calls have yet to show)."""

from dataclasses import dataclass
from datetime import datetime

from policies.models import Account
from policies.roles import RolePermission
from skills_app.messages import msg
from skills_app.metrics.gate_totals import recent_totals_of_active, totals_in_status
from skills_app.models import Review, ReviewDecision, ReviewRole, Status, Version
from skills_app.models.reviews import COUNTED_REVIEWS
from skills_app.releases.shadow_report import ShadowReport, shadow_reports
from skills_app.rights import may_release
from skills_app.stats.gates import Gate
from skills_app.stats.totals import Totals

REVIEWABLE = (Status.DEV, Status.STAGING)


@dataclass(frozen=True)
class ReviewState:
    """The reviews that count for a version's current content."""

    all: list[Review]

    def approval(self, role: str) -> Review | None:
        return next((r for r in self.all if r.role == role and r.decision == ReviewDecision.APPROVE), None)

    @property
    def security(self) -> Review | None:
        return self.approval(ReviewRole.SECURITY)

    @property
    def owner(self) -> Review | None:
        return self.approval(ReviewRole.OWNER)

    @property
    def rejection(self) -> Review | None:
        return next((review for review in self.all if review.decision == ReviewDecision.REJECT), None)

    def approved_in_other_role(self, account: Account, role: str) -> bool:
        approvals = [review for review in self.all if review.decision == ReviewDecision.APPROVE]
        return any(review.reviewer_id == account.pk and review.role != role for review in approvals)


def reviews_of_each(versions: list[Version]) -> dict[Version, ReviewState]:
    by_digest: dict[str, list[Review]] = {version.digest: [] for version in versions}
    for review in Review.objects.filter(COUNTED_REVIEWS, digest__in=by_digest).select_related("reviewer"):
        by_digest[review.digest].append(review)
    return {version: ReviewState(by_digest[version.digest]) for version in versions}


def reviews_of(version: Version) -> ReviewState:
    return reviews_of_each([version])[version]


def was_forced_without_connections(version: Version) -> bool:
    """Returns whether it is released but gets no user's connection, until security approves it after all."""
    is_released = version.status in (Status.ACTIVE, Status.DEPRECATED)
    return is_released and bool(version.manifest.execution.provider) and not reviews_of(version).security


def has_review_role(account: Account, version: Version, role: str) -> bool:
    if role == ReviewRole.SECURITY:
        return account.may(RolePermission.REVIEW_SECURITY)
    return may_release(account, version.skill)


def conflict_of_interest(account: Account, version: Version, role: str, reviews: ReviewState) -> str | None:
    if account in version.authors.all():
        return msg("{name} registered {version}, so someone else must review it.", name=account, version=version)
    if reviews.approved_in_other_role(account, role):
        return msg("{name} has approved {version} in one role, and cannot act in both.", name=account, version=version)
    return None


def rejection_text(rejection: Review) -> str:
    facts = {"name": rejection.reviewer.name, "role": msg(rejection.role), "comment": rejection.comment}
    return msg("{name} ({role}) rejected it: “{comment}”", **facts)


@dataclass(frozen=True)
class GateState:
    gate: Gate
    totals: Totals
    failures: list[str]
    shortfalls: list[str]
    shadow: ShadowReport

    @property
    def unmet(self) -> list[str]:
        return self.failures + self.shortfalls


def gate_states(versions: list[Version], now: datetime) -> dict[Version, GateState]:
    """Judges each staging version against its gate, on its shadows and all its calls since it entered staging."""
    states, totals_by_version, shadows = {}, totals_in_status(versions), shadow_reports(versions)
    for version, totals in totals_by_version.items():
        totals.add(shadows[version].counts.outcomes, shadows[version].counts.latencies)
    baselines = recent_totals_of_active(
        [version.skill for version in versions if totals_by_version[version].upstream_4xx]
    )
    for version, totals in totals_by_version.items():
        gate, held = version.skill.rollout.gate, max((now - version.status_since).total_seconds(), 0)
        failures = gate.failures(totals, baselines[version.skill_id]) if totals.calls else []
        shortfalls, shadow = gate.shortfalls(totals, held), shadows[version]
        judged, path = shadow.compared + shadow.failed, shadow.paths[0].path if shadow.paths else ""
        failures += gate.shadow_failures(shadow.differing + shadow.failed, judged, path)
        # A skill's first version has nothing to be compared with.
        if (too_few := gate.shadow_shortfalls(judged)) and version.skill.active_versions():
            shortfalls += too_few
        states[version] = GateState(gate, totals, failures, shortfalls, shadow)
    return states


def gate_state(version: Version, now: datetime) -> GateState:
    return gate_states([version], now)[version]

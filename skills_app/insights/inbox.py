"""What waits for one person."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from django.db.models import Exists, OuterRef, Q, QuerySet

from policies.models import RAMP, Account
from policies.roles import Power
from skills_app.contracts.gates import as_percent
from skills_app.insights.rollups import RECENT
from skills_app.insights.standing import (
    REVIEWABLE,
    Reviews,
    conflict_of_interest,
    gate_standing,
    rejection_sentence,
    reviews_of_each,
)
from skills_app.messages import msg
from skills_app.models import Call, Drift, Import, ImportItem, ItemState, Ramp, ReviewRole, Skill, Status, Version
from skills_app.models.calls import AWAITING, UNSETTLED, has_steps
from skills_app.rights import developed_skills, owned_skills


@dataclass(frozen=True)
class Item:
    version: Version
    # Which page settles it: review, version or rollout.
    page: str
    task: str
    detail: str
    since: datetime
    # Set when it stands for the same task on several versions of one import.
    batch: Import | None = None
    others: int = 0


def waiting_for(account: Account, now: datetime) -> list[Item]:
    """Longest waiting first."""
    owned, developed = owned_skills(account), developed_skills(account)
    begun = Q(review_requested_at__isnull=False) | Q(reviews__void=False)
    candidates = Version.objects.filter(Q(status=Status.STAGING) | (Q(status=Status.DEV) & begun)).distinct()
    items = []
    versions = list(candidates.select_related("skill__rollout").prefetch_related("authors"))
    for version, reviews in reviews_of_each(versions).items():
        rights = {"owns": version.skill_id in owned, "develops": version.skill_id in developed}
        if item := _before_release(account, version, reviews, now, **rights):
            items.append(item)
    found = [*_by_import(items), *_after_release(owned), *_drifted(owned | developed)]
    return sorted(found, key=lambda item: item.since)


def _by_import(items: list[Item]) -> Iterator[Item]:
    """Two hundred rows for one import would bury everything else."""
    rows = ImportItem.objects.filter(state=ItemState.IMPORTED, version__status__in=REVIEWABLE).defer("generated")
    batches = {row.version_id: row.batch for row in rows.select_related("batch")} if len(items) > 1 else {}
    groups = defaultdict(list)
    for item in items:
        groups[batches.get(item.version.pk) or item.version, item.task].append(item)
    for (batch, _), group in groups.items():
        first = min(group, key=lambda item: item.since)
        yield (
            replace(first, detail=batch.title, batch=batch, others=len(group) - 1)
            if len(group) > 1 and isinstance(batch, Import)
            else first
        )


def _drifted(skill_ids: set[int]) -> Iterator[Item]:
    for drift in Drift.objects.select_related("approved__skill", "draft__skill"):
        if drift.skill_id in skill_ids and not (drift.draft and drift.draft.status in (Status.STAGING, Status.ACTIVE)):
            detail = drift.detail + ("" if drift.approved.skill.enabled else " " + msg("The skill is switched off."))
            yield Item(drift.draft or drift.approved, "version", msg("Look at its changed tool"), detail, drift.since)


def _before_release(
    account: Account, version: Version, reviews: Reviews, now: datetime, *, owns: bool, develops: bool
) -> Item | None:
    def may_review(role: str) -> bool:
        return not reviews.approval(role) and not conflict_of_interest(account, version, role, reviews)

    if rejection := reviews.rejection:
        if version.status == Status.STAGING and owns:
            return Item(version, "version", msg("Take it out of staging"), rejection_sentence(rejection), rejection.at)
        if account in version.authors.all() and not version.skill.versions.filter(pk__gt=version.pk).exists():
            return Item(version, "version", msg("Correct it"), rejection_sentence(rejection), rejection.at)
    elif version.status == Status.DEV:
        if reviews.security and (owns or develops):
            return Item(
                version, "version", msg("Move it to staging"), msg("Security approved it."), reviews.security.at
            )
        if account.may(Power.REVIEW_SECURITY) and may_review(ReviewRole.SECURITY):
            since = version.review_requested_at or version.registered_at
            return Item(version, "review", msg("Give the security review"), version.title, since)
    elif owns and may_review(ReviewRole.OWNER):
        return Item(version, "review", msg("Give the owner's review"), version.title, version.status_since)
    elif owns and reviews.owner:
        standing = gate_standing(version, now)
        if standing.failures and standing.totals.judged >= standing.gate.min_calls:
            return Item(
                version, "rollout", msg("Decide on a failed gate"), " ".join(standing.failures), reviews.owner.at
            )
        if not standing.unmet:
            return Item(
                version, "rollout", msg("Activate it"), msg("It is approved, and met its gate."), reviews.owner.at
            )
    return None


def _after_release(owned: set[int]) -> Iterator[Item]:
    if not owned:
        return
    for ramp in Ramp.objects.filter(asks_owner=True).select_related("version__skill"):
        if ramp.skill_id in owned:
            detail = msg(
                "It has waited a day at {ratio} with too few calls.", ratio=as_percent(ramp.version.traffic_ratio)
            )
            yield Item(ramp.version, "rollout", msg("Decide on a quiet ramp"), detail, ramp.step_since)
    for version in Version.objects.filter(status=Status.ACTIVE, traffic_ratio=0).select_related("skill"):
        if version.skill_id in owned and version == version.skill.active_versions()[0]:
            detail = msg("It is active, but no user gets it.")
            yield Item(version, "rollout", msg("Give it a share of users"), detail, version.status_since)


def _to_decide(account: Account, calls: QuerySet[Call]) -> QuerySet[Call]:
    if not account.may(Power.STOP_ANY_SKILL):
        calls = calls.filter(skill_name__in=Skill.objects.filter(pk__in=owned_skills(account)).values("name"))
    return calls.order_by("id")


def calls_to_settle(account: Account) -> QuerySet[Call]:
    """Oldest first. A fallback or a step is settled with its parent, if that is in doubt too."""
    with_its_parent = Exists(Call.objects.filter(UNSETTLED, pk=OuterRef("parent_id")))
    return _to_decide(account, Call.objects.filter(UNSETTLED, ~with_its_parent))


def calls_to_approve(account: Account) -> QuerySet[Call]:
    """Oldest first, without the account's own."""
    calls = Call.objects.filter(AWAITING, ~has_steps()).exclude(agent=account)
    return _to_decide(account, calls.exclude(user_id=account.user_id) if account.user_id else calls)


def degraded_versions() -> list[Version]:
    versions = Version.objects.filter(breaker__is_open=True).exclude(status__in=(Status.DEV, Status.INACTIVE))
    return list(versions.select_related("skill", "breaker").order_by("breaker__since"))


def unrequested_drafts(account: Account, most: int) -> list[Version]:
    """Dev versions that this account could review, though nobody has asked."""
    if not account.may(Power.REVIEW_SECURITY):
        return []
    drafts = Version.objects.filter(status=Status.DEV, review_requested_at=None).exclude(reviews__void=False)
    return list(drafts.exclude(authors=account).select_related("skill").order_by("-registered_at")[:most])


def rolled_back_lately(now: datetime) -> list[Version]:
    versions = Version.objects.filter(status=Status.INACTIVE, status_by=RAMP.name, status_since__gte=now - RECENT)
    return list(versions.select_related("skill").order_by("-status_since"))


def under_way() -> list[Version]:
    """Newer active versions that have some of the users, or whose ramp is still judging its last step."""
    later = Version.objects.filter(skill=OuterRef("skill"), status=Status.ACTIVE, activation__gt=OuterRef("activation"))
    moving = Q(traffic_ratio__gt=0, traffic_ratio__lt=1) | Q(pk__in=Ramp.objects.values("version"))
    return list(Version.objects.filter(moving, ~Exists(later), status=Status.ACTIVE).select_related("skill__rollout"))

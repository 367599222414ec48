"""Queries for the dashboard: the versions and calls that wait for a person, and recent or ongoing releases."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet

from policies.models import RAMP, Account
from policies.roles import RolePermission
from skills_app.messages import joined, msg
from skills_app.metrics.gate_totals import RECENT_WINDOW
from skills_app.models import (
    Alert,
    AlertKind,
    Call,
    Drift,
    Import,
    ImportItem,
    ItemState,
    Ramp,
    ReviewRole,
    Skill,
    Status,
    Version,
)
from skills_app.models.calls import AWAITING, UNSETTLED, has_steps
from skills_app.releases.review_state import (
    REVIEWABLE,
    GateState,
    ReviewState,
    conflict_of_interest,
    gate_states,
    rejection_text,
    reviews_of_each,
)
from skills_app.rights import developed_skills, owned_skills
from skills_app.stats.gates import as_percent


@dataclass(frozen=True)
class InboxItem:
    version: Version
    # The admin page on which the task is done: "review", "version" or "rollout".
    page: str
    task: str
    detail: str
    since: datetime
    # An item may stand for the same task on several versions of one import. `others` counts the rest of them.
    batch: Import | None = None
    others: int = 0


def _for_dashboard(versions: QuerySet[Version]) -> QuerySet[Version]:
    """Loads the related rows that the dashboard shows, and defers the large manifest and findings."""
    return versions.select_related("skill__rollout", "breaker").defer("document", "findings")


def _is_newer_active() -> Q:
    later = Version.objects.filter(skill=OuterRef("skill"), status=Status.ACTIVE, activation__gt=OuterRef("activation"))
    return Q(~Exists(later), status=Status.ACTIVE)


def inbox_items(account: Account, now: datetime) -> list[InboxItem]:
    """Returns the account's tasks on versions, the longest waiting first."""
    owned, developed = owned_skills(account), developed_skills(account)
    begun = Q(review_requested_at__isnull=False) | Q(reviews__void=False)
    candidates = Version.objects.filter(Q(status=Status.STAGING) | (Q(status=Status.DEV) & begun)).distinct()
    later = Exists(Version.objects.filter(skill=OuterRef("skill"), pk__gt=OuterRef("pk")))
    versions = _for_dashboard(candidates).annotate(is_superseded=later).prefetch_related("authors")
    reviews_by_version = reviews_of_each(list(versions))
    approved = [each for each in versions if each.status == Status.STAGING and reviews_by_version[each].owner]
    states, items = gate_states([version for version in approved if version.skill_id in owned], now), []
    for version, reviews in reviews_by_version.items():
        rights = {"owns": version.skill_id in owned, "develops": version.skill_id in developed}
        if item := _item_before_release(account, version, reviews, states.get(version), **rights):
            items.append(item)
    found = [*_grouped_by_import(items), *_items_after_release(owned), *_drift_items(owned | developed)]
    return sorted(found, key=lambda item: item.since)


def _grouped_by_import(items: list[InboxItem]) -> Iterator[InboxItem]:
    """Merges items with the same task and import, since 200 rows for one import would hide everything else."""
    rows = ImportItem.objects.filter(state=ItemState.IMPORTED, version__status__in=REVIEWABLE).defer("generated")
    batches = {row.version_id: row.batch for row in rows.select_related("batch")} if len(items) > 1 else {}
    groups = defaultdict(list)
    for item in items:
        groups[batches.get(item.version.pk) or item.version, item.task].append(item)
    for (batch, _), group in groups.items():
        first = min(group, key=lambda item: item.since)
        if len(group) > 1 and isinstance(batch, Import):
            yield replace(first, detail=batch.title, batch=batch, others=len(group) - 1)
        else:
            yield first


def _drift_items(skill_ids: set[int]) -> Iterator[InboxItem]:
    for drift in Drift.objects.select_related("approved__skill", "approved__breaker", "draft__skill", "draft__breaker"):
        if drift.skill_id in skill_ids and not (drift.draft and drift.draft.status in (Status.STAGING, Status.ACTIVE)):
            detail = drift.detail + ("" if drift.approved.skill.enabled else " " + msg("The skill is switched off."))
            version = drift.draft or drift.approved
            yield InboxItem(version, "version", msg("Look at its changed tool"), detail, drift.since)


def _item_before_release(
    account: Account, version: Any, reviews: ReviewState, state: GateState | None, *, owns: bool, develops: bool
) -> InboxItem | None:
    def may_review(role: str) -> bool:
        return not reviews.approval(role) and not conflict_of_interest(account, version, role, reviews)

    if rejection := reviews.rejection:
        detail = rejection_text(rejection)
        if version.status == Status.STAGING and owns:
            return InboxItem(version, "version", msg("Take it out of staging"), detail, rejection.at)
        if account in version.authors.all() and not version.is_superseded:
            return InboxItem(version, "version", msg("Correct it"), detail, rejection.at)
    elif version.status == Status.DEV:
        if reviews.security and (owns or develops):
            detail = msg("Security approved it.")
            return InboxItem(version, "version", msg("Move it to staging"), detail, reviews.security.at)
        if account.may(RolePermission.REVIEW_SECURITY) and may_review(ReviewRole.SECURITY):
            since = version.review_requested_at or version.registered_at
            return InboxItem(version, "review", msg("Give the security review"), version.title, since)
    elif owns and may_review(ReviewRole.OWNER):
        return InboxItem(version, "review", msg("Give the owner's review"), version.title, version.status_since)
    elif state and reviews.owner:
        since = reviews.owner.at
        if state.failures and state.totals.answered >= state.gate.min_calls:
            return InboxItem(version, "rollout", msg("Decide on a failed gate"), joined(state.failures), since)
        if not state.unmet:
            return InboxItem(version, "rollout", msg("Activate it"), msg("It is approved, and met its gate."), since)
    return None


def _items_after_release(owned: set[int]) -> Iterator[InboxItem]:
    if not owned:
        return
    for ramp in Ramp.objects.filter(asks_owner=True).select_related("version__skill__rollout", "version__breaker"):
        if ramp.skill_id in owned:
            ratio = as_percent(ramp.version.traffic_ratio)
            detail = msg("It has waited a day at {ratio} with too few calls.", ratio=ratio)
            yield InboxItem(ramp.version, "rollout", msg("Decide on a quiet ramp"), detail, ramp.step_since)
    for version in _for_dashboard(Version.objects.filter(_is_newer_active(), traffic_ratio=0)):
        if version.skill_id in owned:
            detail = msg("It is active, but no user gets it.")
            yield InboxItem(version, "rollout", msg("Give it a share of users"), detail, version.status_since)


def _decidable(account: Account, calls: QuerySet[Call]) -> QuerySet[Call]:
    if not account.may(RolePermission.STOP_ANY_SKILL):
        calls = calls.filter(skill_name__in=Skill.objects.filter(pk__in=owned_skills(account)).values("name"))
    return calls.order_by("id")


def calls_to_settle(account: Account) -> QuerySet[Call]:
    """Returns unsettled calls, oldest first. A step or fallback is left out if the account can settle its parent."""
    with_its_parent = Exists(_decidable(account, Call.objects.filter(UNSETTLED, pk=OuterRef("parent_id"))))
    return _decidable(account, Call.objects.filter(UNSETTLED, ~with_its_parent))


def calls_to_approve(account: Account) -> QuerySet[Call]:
    """Returns the calls that the account may approve, oldest first. Calls made by or for the account are left out."""
    calls = Call.objects.filter(AWAITING, ~has_steps()).exclude(agent=account)
    return _decidable(account, calls.exclude(user_id=account.user_id) if account.user_id else calls)


def degraded_versions() -> QuerySet[Version]:
    versions = Version.objects.filter(breaker__is_open=True).exclude(status__in=(Status.DEV, Status.INACTIVE))
    return _for_dashboard(versions).order_by("breaker__since")


def unrequested_drafts(account: Account) -> QuerySet[Version]:
    """Returns the dev versions that this account could review, though nobody has asked for a review."""
    if not account.may(RolePermission.REVIEW_SECURITY):
        return Version.objects.none()
    drafts = Version.objects.filter(status=Status.DEV, review_requested_at=None).exclude(reviews__void=False)
    return _for_dashboard(drafts.exclude(authors=account)).order_by("-registered_at")


def recent_rollbacks(now: datetime) -> QuerySet[Version]:
    versions = Version.objects.filter(
        status=Status.INACTIVE, status_by=RAMP.name, status_since__gte=now - RECENT_WINDOW
    )
    return _for_dashboard(versions).order_by("-status_since")


def recent_restores(account: Account, now: datetime) -> list[Alert]:
    """Returns recent restores' alerts, which tell security since when revocations and erasures may be missing."""
    if not account.may(RolePermission.READ_AUDIT_LOG):
        return []
    return list(Alert.objects.filter(kind=AlertKind.RESTORE, at__gte=now - RECENT_WINDOW)[:3])


def under_way() -> QuerySet[Version]:
    """Returns the newer active versions that serve only some users, or whose ramp is still judging its last step."""
    moving = Q(traffic_ratio__gt=0, traffic_ratio__lt=1) | Q(pk__in=Ramp.objects.values("version"))
    return _for_dashboard(Version.objects.filter(moving, _is_newer_active())).order_by("-status_since")

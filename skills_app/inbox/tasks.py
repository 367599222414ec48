"""The tasks on versions that wait for a person.

Every page shows their number, and there may be thousands. So this reads a few columns, and no model instances.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime

from policies.models import Account
from policies.roles import RolePermission
from skills_app.calls.runtime import current_snapshot
from skills_app.inbox.items import is_newer_active, open_rollbacks
from skills_app.inbox.reviewable import VersionInReview, versions_in_review
from skills_app.messages import joined, msg
from skills_app.models import Drift, ImportItem, ItemState, Ramp, Review, ReviewDecision, ReviewRole, Status, Version
from skills_app.registry.breakage import broken_by_dependencies
from skills_app.releases.review_state import REVIEWABLE, gate_states, rejection_text
from skills_app.rights import developed_skills, owned_skills
from skills_app.stats.gates import as_percent

_TAKE_OUT, _CORRECT, _STAGE = msg("Take it out of staging"), msg("Correct it"), msg("Move it to staging")
_SECURITY_REVIEW, _OWNER_REVIEW = msg("Give the security review"), msg("Give the owner's review")
_APPROVED = msg("Security approved it.")


@dataclass(frozen=True)
class VersionTask:
    version_id: int
    # The admin page on which the task is done: "review", "version" or "rollout".
    page: str
    task: str
    detail: str
    since: datetime
    is_urgent: bool = False
    # One task may stand for the same on several versions of an import. `others` counts the rest of them.
    batch_id: int | None = None
    others: int = 0


@dataclass
class VersionTasks:
    # The urgent ones come first, and then those that have waited longest.
    waiting: list[VersionTask] = field(default_factory=list)
    # The approved versions that only their gates hold back. Nobody has to act on them yet.
    gated: list[VersionTask] = field(default_factory=list)


def version_tasks(account: Account, now: datetime) -> VersionTasks:
    # Rights, reviews and gates change only by an action, which begins a new snapshot.
    kept, found = current_snapshot().cache.setdefault(_review_tasks, {}), VersionTasks()
    if account.pk not in kept:
        rights = owned_skills(account), developed_skills(account)
        kept[account.pk] = *rights, *_review_tasks(account, *rights)
    owned, developed, review_tasks, approved = kept[account.pk]
    tasks = list(review_tasks)
    for task in _gate_tasks(approved, now):
        (tasks if task.task else found.gated).append(task)
    others = *_tasks_after_release(owned, now), *_drift_tasks(owned | developed), *_repair_tasks(owned | developed)
    found.gated.sort(key=lambda task: -task.version_id)
    found.waiting = sorted([*_grouped_by_import(tasks), *others], key=lambda task: (not task.is_urgent, task.since))
    return found


def versions_to_review(account: Account) -> set[int]:
    """Returns the ids of the versions that wait for this account's review, those of an import one by one."""
    tasks, _ = _review_tasks(account, owned_skills(account), set())
    return {task.version_id for task in tasks if task.page == "review"}


def _review_tasks(
    account: Account, owned: set[int], developed: set[int]
) -> tuple[list[VersionTask], dict[Version, datetime]]:
    """Also returns the account's staging versions that have an owner's approval, each with its time."""
    is_security, tasks, approved_at, rejected = account.may(RolePermission.REVIEW_SECURITY), [], {}, {}
    for version in versions_in_review(current_snapshot()):
        owns, in_dev = version.skill_id in owned, version.status == Status.DEV
        role = ReviewRole.SECURITY if in_dev else ReviewRole.OWNER
        if rejection := next((each for each in version.reviews if each.decision == ReviewDecision.REJECT), None):
            if (owns and not in_dev) or (account.pk in version.author_ids and not version.is_superseded):
                rejected[version.id] = (_TAKE_OUT if owns and not in_dev else _CORRECT), rejection.id
        elif approval := next((each for each in version.reviews if each.role == role), None):
            if in_dev and (owns or version.skill_id in developed):
                tasks.append(VersionTask(version.id, "version", _STAGE, _APPROVED, approval.at))
            elif owns and version.for_gate:
                approved_at[version.for_gate] = approval.at
        elif (is_security if in_dev else owns) and not _has_conflict_of_interest(account, version):
            since = (version.review_requested_at if in_dev else None) or version.status_since
            task = _SECURITY_REVIEW if in_dev else _OWNER_REVIEW
            tasks.append(VersionTask(version.id, "review", task, version.title, since))
    rejections = Review.objects.select_related("reviewer").in_bulk([pk for _, pk in rejected.values()])
    for version_id, (task, pk) in rejected.items():
        tasks.append(VersionTask(version_id, "version", task, rejection_text(rejections[pk]), rejections[pk].at))
    return tasks, approved_at


def _has_conflict_of_interest(account: Account, version: VersionInReview) -> bool:
    """It is asked only when the version's reviews are all approvals in the other role."""
    return account.pk in version.author_ids or any(each.reviewer_id == account.pk for each in version.reviews)


def _gate_tasks(approved_at: dict[Version, datetime], now: datetime) -> Iterator[VersionTask]:
    """Yields one for each approved version. Its `task` is empty while the version only has to wait."""
    for version, state in gate_states(list(approved_at), now).items():
        task: str
        if state.failures and state.totals.answered >= state.gate.min_calls:
            task, detail = msg("Decide on a failed gate"), joined(state.failures)
        elif state.unmet:
            task, detail = "", joined(state.unmet)
        else:
            task, detail = msg("Activate it"), msg("It is approved, and met its gate.")
        yield VersionTask(version.pk, "rollout", task, detail, approved_at[version])


def _grouped_by_import(tasks: list[VersionTask]) -> Iterator[VersionTask]:
    """Merges the same task on the versions of one import, since 200 rows for it would hide everything else."""
    rows = ImportItem.objects.filter(state=ItemState.IMPORTED, version__status__in=REVIEWABLE)
    batches = {
        version: (batch, title) for version, batch, title in rows.values_list("version", "batch", "batch__title")
    }
    groups = defaultdict(list)
    for task in tasks:
        if task.version_id in batches:
            groups[batches[task.version_id], task.task].append(task)
        else:
            yield task
    for ((batch_id, title), _), group in groups.items():
        first = min(group, key=lambda task: task.since)
        yield replace(first, detail=title, batch_id=batch_id, others=len(group) - 1) if group[1:] else first


def _drift_tasks(skill_ids: set[int]) -> Iterator[VersionTask]:
    for drift in Drift.objects.select_related("skill", "draft__skill"):
        if drift.skill_id in skill_ids and not (drift.draft and drift.draft.status in (Status.STAGING, Status.ACTIVE)):
            detail = joined((drift.summary, "" if drift.skill.enabled else msg("The skill is switched off.")))
            version_id = drift.draft_id or drift.approved_id
            yield VersionTask(version_id, "version", msg("Look at its changed upstream"), detail, drift.since)


def _repair_tasks(skill_ids: set[int]) -> Iterator[VersionTask]:
    broken = {version.id: (version, why) for version, why in broken_by_dependencies(current_snapshot())}
    task = msg("Repair it")
    for pk, skill_id in Version.objects.filter(pk__in=broken).values_list("pk", "skill"):
        if skill_id in skill_ids:
            yield VersionTask(pk, "version", task, broken[pk][1], broken[pk][0].status_since, is_urgent=True)


def _tasks_after_release(owned: set[int], now: datetime) -> Iterator[VersionTask]:
    if not owned:
        return
    task = msg("See why its ramp rolled back")
    for pk, skill_id, why, since in open_rollbacks(now).values_list("pk", "skill", "status_reason", "status_since"):
        if skill_id in owned:
            yield VersionTask(pk, "rollout", task, why, since, is_urgent=True)
    for ramp in Ramp.objects.filter(asks_owner=True).select_related("version"):
        if ramp.skill_id in owned:
            ratio = as_percent(ramp.version.traffic_ratio)
            detail = msg("It has waited a day at {ratio} with too few calls.", ratio=ratio)
            yield VersionTask(ramp.version_id, "rollout", msg("Decide on a quiet ramp"), detail, ramp.step_since)
    task, detail = msg("Give it a share of users"), msg("It is active, but no user gets it.")
    unused = Version.objects.filter(is_newer_active(), traffic_ratio=0)
    for pk, skill_id, since in unused.values_list("pk", "skill", "status_since"):
        if skill_id in owned:
            yield VersionTask(pk, "rollout", task, detail, since)

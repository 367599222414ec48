"""The jobs that review, move or grant many versions of an import, through the same actions as for a single version."""

from collections.abc import Iterator, Mapping
from typing import Any

from django.contrib.auth.models import Group
from django.db.models import QuerySet

from policies.models import Account
from policies.roles import RolePermission
from skills_app.access.actions.grants import add_grants, check_grant, revoke_right
from skills_app.changes.lookups import find_row
from skills_app.changes.refusals import invalid, stale
from skills_app.changes.transaction import Change
from skills_app.errors import Code, SkillwardError
from skills_app.imports.items import CHOSEN_BY_DEFAULT
from skills_app.imports.jobs import JobHandler, JobTarget, Refusals
from skills_app.messages import msg, shorten
from skills_app.models import AlertKind, Import, ItemState, Skill, Status, Version
from skills_app.releases.actions.reviews import check_review, record_review_request, review_version
from skills_app.releases.actions.rollouts import update_rollout
from skills_app.releases.actions.statuses import Move, prepare_checks, set_statuses
from skills_app.releases.actions.upstream_checks import probe_upstreams
from skills_app.rights import Holder, HolderKey, require_permission


def chosen_versions(batch: Import, digests: Mapping[str, str] | None, *, with_unchanged: bool) -> list[JobTarget]:
    """Returns the versions that `digests` names. If that is None, returns those that the import registered."""
    items = batch.items.filter(state__in=(ItemState.IMPORTED, ItemState.UNCHANGED), version__isnull=False)
    if digests is None and not with_unchanged:
        items = items.filter(CHOSEN_BY_DEFAULT)
    rows = items.values_list("name", "version", "version__number", "version__digest")
    targets = {
        name: JobTarget(pk, f"{name}@{number}", (digests or {}).get(name, now)) for name, pk, number, now in rows
    }
    if unknown := [name for name in digests or () if name not in targets]:
        problem = msg("{name} is not a skill of this import.", name=shorten(unknown[0], 64))
        raise invalid("digests", problem, msg("Read the import again."))
    if not (chosen := [target for name, target in targets.items() if digests is None or name in digests]):
        raise invalid("digests", msg("No skill is chosen."), msg("Choose at least one that has been imported."))
    return chosen


def _with_manifests(targets: list[JobTarget]) -> list[Version]:
    rows = Version.objects.filter(pk__in=[target.id for target in targets])
    return list(rows.select_related("skill__rollout").defer("findings"))


def _deleted(target: JobTarget) -> SkillwardError:
    cause = msg("{version} has been deleted.", version=target.label)
    return SkillwardError(Code.SKILL_NOT_FOUND, cause, msg("Read the import again."))


class _VersionHandler(JobHandler):
    """Reads a chunk's versions under the lock. A subclass overrides `act_on_one`, or `act` to work in bulk."""

    permission: RolePermission
    compares_digests = True

    def check(self, actor: Account, batch: Import) -> None:
        require_permission(actor, self.permission)

    def versions(self) -> QuerySet[Version]:
        return Version.objects.select_related("skill").only("number", "digest", "skill__name")

    def write(self, current: Change, batch: Import, chunk: dict[JobTarget, Any]) -> Refusals:
        found, refusals, targets = self.versions().in_bulk([target.id for target in chunk]), Refusals(), {}
        for target in chunk:
            if (version := found.get(target.id)) is None:
                refusals[target] = _deleted(target)
            elif self.compares_digests and version.digest != target.digest:
                refusals[target] = stale(msg("{version} is no longer the content that you read.", version=version))
            else:
                targets[version] = target
        return refusals | {targets[version]: error for version, error in self.act(current, list(targets)).items()}

    def act(self, current: Change, versions: list[Version]) -> dict[Version, SkillwardError]:
        assert isinstance(current.actor, Account)
        refused = {}
        for version in versions:
            try:
                self.act_on_one(current.actor, version)
            except SkillwardError as error:
                refused[version] = error
        return refused

    def act_on_one(self, actor: Account, version: Version) -> None:
        raise NotImplementedError


class ReviewRequestHandler(_VersionHandler):
    permission = RolePermission.REGISTER

    def act_on_one(self, actor: Account, version: Version) -> None:
        record_review_request(actor=actor, name=version.skill.name, number=version.number)

    def alert(self, **facts: Any) -> tuple[AlertKind, str]:
        title = msg("{name} asks for security's review of {count} versions of the import {source}", **facts)
        return AlertKind.REVIEW, title

    def follow_up(self, actor: Account, done: list[JobTarget]) -> None:
        probe_upstreams(actor, _with_manifests(done))


class ReviewHandler(_VersionHandler):
    def __init__(self, **review: str) -> None:
        self._review = review

    def check(self, actor: Account, batch: Import) -> None:
        check_review(actor, **self._review)

    def act_on_one(self, actor: Account, version: Version) -> None:
        name, number = version.skill.name, version.number
        review_version(actor=actor, name=name, number=number, digest=version.digest, **self._review)


class MoveHandler(_VersionHandler):
    """A batch releases only the versions that are on their way, and never changes a share or restores."""

    def __init__(self, **move: Any) -> None:
        self._move = Move(**move)
        # Entering staging needs a checklist for each version.
        self.min_chunk = 5 if self._move.status == Status.STAGING else 40

    def check(self, actor: Account, batch: Import) -> None:
        self._move.check(actor)

    def prepare(self, actor: Account, batch: Import, targets: list[JobTarget]) -> Iterator[tuple[JobTarget, Any]]:
        if not self._move.force:
            prepare_checks(actor, _with_manifests(targets), self._move.status)
        return super().prepare(actor, batch, targets)

    def alert(self, **facts: Any) -> tuple[AlertKind, str]:
        if self._move.force:
            facts["status"] = msg(self._move.status)
            title = msg("{name} is forcing {count} versions of the import {source} to {status}", **facts)
            return AlertKind.FORCED, title
        title = msg("{name} is moving {count} versions of the import {source} to staging, for review", **facts)
        return AlertKind.REVIEW, title

    def versions(self) -> QuerySet[Version]:
        versions = Version.objects.select_related("skill" if self._move.force else "skill__rollout")
        return versions if self._move.status == Status.STAGING else versions.defer("findings")

    def act(self, current: Change, versions: list[Version]) -> dict[Version, SkillwardError]:
        refused, on_the_way = {}, (Status.DEV, Status.STAGING)
        for version in versions:
            if self._move.status in (Status.STAGING, Status.ACTIVE) and version.status not in on_the_way:
                cause = msg("{version} is already {status}.", version=version, status=msg(version.status))
                fix = msg("Set the batch's share, or restore a version on its own page.")
                refused[version] = SkillwardError(Code.STALE, cause, fix)
        return refused | set_statuses(current, [each for each in versions if each not in refused], self._move)


class ShareHandler(_VersionHandler):
    permission = RolePermission.RELEASE

    def __init__(self, traffic_ratio: float, reason: str = "") -> None:
        self._share: dict[str, Any] = {"traffic_ratio": traffic_ratio, "reason": reason}

    def act_on_one(self, actor: Account, version: Version) -> None:
        update_rollout(actor=actor, name=version.skill.name, version=version.number, **self._share)


class _RightHandler(_VersionHandler):
    permission = RolePermission.EDIT_GRANTS
    # A right is on the skill, whatever its versions hold.
    compares_digests = False

    def __init__(self, holder: HolderKey, right: str, reason: str = "") -> None:
        (self._kind, self._holder_id), self._right, self._reason = holder, right, reason

    def check(self, actor: Account, batch: Import) -> None:
        super().check(actor, batch)
        holders: QuerySet[Any] = Account.objects.all() if self._kind == "account" else Group.objects.all()
        self._holder: Holder = find_row(holders, pk=self._holder_id)


class GrantHandler(_RightHandler):
    min_chunk = 100

    def check(self, actor: Account, batch: Import) -> None:
        super().check(actor, batch)
        check_grant(actor, self._holder, self._right)

    def write(self, current: Change, batch: Import, chunk: dict[JobTarget, Any]) -> Refusals:
        # A grant needs only the skill's id and name, and making the versions' models would cost as much as granting.
        rows = Version.objects.filter(pk__in=[target.id for target in chunk]).order_by("pk")
        skills = {pk: Skill(pk=skill, name=name) for pk, skill, name in rows.values_list("pk", "skill", "skill__name")}
        add_grants(current, skills.values(), self._holder, self._right)
        return {target: _deleted(target) for target in chunk if target.id not in skills}


class RevokeHandler(_RightHandler):
    def act_on_one(self, actor: Account, version: Version) -> None:
        revoke_right(actor=actor, skill=version.skill, holder=self._holder, right=self._right, reason=self._reason)

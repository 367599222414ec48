"""Reviews, moves or grants many versions of an import at once, through the same actions as for a single version."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from policies.models import Account
from policies.roles import RolePermission
from skills_app.access.actions.grants import Holder, grant_right, revoke_right
from skills_app.changes.refusals import invalid, stale
from skills_app.changes.transaction import PreviewRolledBack
from skills_app.errors import Code, SkillwardError
from skills_app.imports.items import is_chosen_by_default
from skills_app.messages import msg, shorten
from skills_app.models import Import, ItemState, Status, Version
from skills_app.releases.actions.reviews import request_review, review_version
from skills_app.releases.actions.rollouts import update_rollout
from skills_app.releases.actions.statuses import set_status
from skills_app.releases.actions.upstream_checks import shared_probes
from skills_app.rights import require_permission

# Maps each chosen skill's name to the digest that the person read. None chooses those that the import registered.
Digests = Mapping[str, str] | None


@dataclass
class BatchResult:
    done: list[Version] = field(default_factory=list)
    refused: list[tuple[Version, SkillwardError]] = field(default_factory=list)


def _chosen(batch: Import, digests: Digests, *, with_unchanged: bool = False) -> list[Version]:
    rows = batch.items.filter(state__in=(ItemState.IMPORTED, ItemState.UNCHANGED), version__isnull=False)
    items = list(rows.select_related("version__skill").defer("generated"))
    if digests is None and not with_unchanged:
        items = [item for item in items if is_chosen_by_default(item)]
    versions = {item.name: item.version for item in items if item.version}
    if unknown := [name for name in digests or () if name not in versions]:
        problem = msg("{name} is not a skill of this import.", name=shorten(unknown[0], 64))
        raise invalid("digests", problem, msg("Read the import again."))
    if not (chosen := [version for name, version in versions.items() if digests is None or name in digests]):
        raise invalid("digests", msg("No skill is chosen."), msg("Choose at least one that has been imported."))
    return chosen


def _for_each(versions: list[Version], digests: Digests, act: Callable[[Version], object]) -> BatchResult:
    """Runs `act` on each version, and collects the refusals. If every version is refused, raises the first."""
    result = BatchResult()
    with shared_probes():
        for version in versions:
            try:
                if digests and digests[version.skill.name] != version.digest:
                    raise stale(msg("{version} is no longer the content that you read.", version=version))
                with contextlib.suppress(PreviewRolledBack):
                    act(version)
            except SkillwardError as error:
                result.refused.append((version, error))
            else:
                result.done.append(version)
    if not result.done:
        raise result.refused[0][1]
    return result


def _name_and_number(version: Version) -> dict[str, Any]:
    return {"name": version.skill.name, "number": version.number}


def request_import_review(*, actor: Account, batch: Import, digests: Digests = None) -> BatchResult:
    require_permission(actor, RolePermission.REGISTER)
    return _for_each(
        _chosen(batch, digests), digests, lambda version: request_review(actor=actor, **_name_and_number(version))
    )


def review_import(*, actor: Account, batch: Import, digests: Mapping[str, str], **review: str) -> BatchResult:
    def review_one(version: Version) -> None:
        review_version(actor=actor, **_name_and_number(version), digest=version.digest, **review)

    return _for_each(_chosen(batch, digests), digests, review_one)


def move_import(*, actor: Account, batch: Import, digests: Digests = None, **move: Any) -> BatchResult:
    """Moves the versions. A batch releases only those that are on their way, and never changes a share or restores."""

    def move_one(version: Version) -> None:
        if move["status"] in (Status.STAGING, Status.ACTIVE) and version.status not in (Status.DEV, Status.STAGING):
            cause = msg("{version} is already {status}.", version=version, status=msg(version.status))
            raise SkillwardError(Code.STALE, cause, msg("Set the batch's share, or restore a version on its own page."))
        set_status(actor=actor, **_name_and_number(version), **move)

    return _for_each(_chosen(batch, digests), digests, move_one)


def set_import_share(
    *, actor: Account, batch: Import, traffic_ratio: float, digests: Digests = None, reason: str = ""
) -> BatchResult:
    require_permission(actor, RolePermission.RELEASE)

    def set_one(version: Version) -> None:
        update_rollout(
            actor=actor, name=version.skill.name, version=version.number, traffic_ratio=traffic_ratio, reason=reason
        )

    return _for_each(_chosen(batch, digests), digests, set_one)


def grant_import(*, actor: Account, batch: Import, holder: Holder, right: str, digests: Digests = None) -> BatchResult:
    require_permission(actor, RolePermission.EDIT_GRANTS)
    versions = _chosen(batch, digests, with_unchanged=True)
    grant_right(actor=actor, skills=[version.skill for version in versions], holder=holder, right=right)
    return BatchResult(versions)


def revoke_import(*, actor: Account, batch: Import, digests: Digests = None, **grant: Any) -> BatchResult:
    """Revokes a right on each skill. `grant` has the `holder`, the `right` and the `reason`."""
    require_permission(actor, RolePermission.EDIT_GRANTS)
    versions = _chosen(batch, digests, with_unchanged=True)
    return _for_each(versions, None, lambda version: revoke_right(actor=actor, skill=version.skill, **grant))

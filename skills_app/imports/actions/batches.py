"""Reviews, moves or grants many versions of an import at once, through the same actions as for a single version."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from policies.models import Account
from policies.roles import RolePermission
from skills_app.access.actions.grants import Holder, grant_right
from skills_app.changes.refusals import invalid, stale
from skills_app.errors import SkillwardError
from skills_app.messages import msg, shorten
from skills_app.models import Import, Status, Version
from skills_app.releases.actions.reviews import request_review, review_version
from skills_app.releases.actions.statuses import set_status
from skills_app.releases.actions.upstream_checks import shared_probes
from skills_app.rights import require_permission

# Maps each chosen skill's name to the digest that the person read. None chooses every skill, whatever its content.
Digests = Mapping[str, str] | None


@dataclass
class BatchResult:
    done: list[Version] = field(default_factory=list)
    refused: list[tuple[Version, SkillwardError]] = field(default_factory=list)


def _chosen(batch: Import, digests: Digests) -> list[Version]:
    items = batch.items.exclude(version=None).select_related("version__skill").defer("generated")
    versions = {item.name: item.version for item in items if item.version}
    if unknown := [name for name in digests or () if name not in versions]:
        problem = msg("{name} is not a skill of this import.", name=shorten(unknown[0], 64))
        raise invalid("digests", problem, msg("Read the import again."))
    if not (chosen := [version for name, version in versions.items() if digests is None or name in digests]):
        raise invalid("digests", msg("No skill is chosen."), msg("Choose at least one that has been imported."))
    return chosen


def _for_each(batch: Import, digests: Digests, act: Callable[[Version], object]) -> BatchResult:
    """Runs `act` on each chosen version, and collects the refusals. If every version is refused, raises the first."""
    result = BatchResult()
    with shared_probes():
        for version in _chosen(batch, digests):
            try:
                if digests and digests[version.skill.name] != version.digest:
                    raise stale(msg("{version} is no longer the content that you read.", version=version))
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
    return _for_each(batch, digests, lambda version: request_review(actor=actor, **_name_and_number(version)))


def review_import(*, actor: Account, batch: Import, digests: Mapping[str, str], **review: str) -> BatchResult:
    def review_one(version: Version) -> None:
        review_version(actor=actor, **_name_and_number(version), digest=version.digest, **review)

    return _for_each(batch, digests, review_one)


def move_import(*, actor: Account, batch: Import, digests: Digests = None, **move: Any) -> BatchResult:
    def move_one(version: Version) -> None:
        if (version.status, move["status"]) == (Status.ACTIVE, Status.STAGING):
            raise stale(msg("{version} is already active.", version=version))
        set_status(actor=actor, **_name_and_number(version), **move)

    return _for_each(batch, digests, move_one)


def grant_import(*, actor: Account, batch: Import, holder: Holder, right: str, digests: Digests = None) -> BatchResult:
    require_permission(actor, RolePermission.EDIT_GRANTS)
    versions = _chosen(batch, digests)
    grant_right(actor=actor, skills=[version.skill for version in versions], holder=holder, right=right)
    return BatchResult(versions)

"""Moving versions between statuses, their share of users, and the kill switch."""

from typing import Any

from django.utils import timezone

from policies.models import Actor
from policies.roles import Power
from skills_app.actions.base import Change, change, invalid, require
from skills_app.actions.lookups import find_skill, find_version
from skills_app.actions.rights import may_develop, require_owner, require_owner_or_security
from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg
from skills_app.models import Skill, Status, Version


def set_status(
    *,
    actor: Actor,
    name: str,
    number: str,
    status: str,
    traffic_ratio: float | None = None,
    force: bool = False,
    reason: str = "",
) -> Version:
    require(actor, Power.FORCE if force else Power.READ_CATALOG)
    if force and not reason.strip():
        raise invalid("reason", msg("Forcing needs a reason."), msg("Say why the usual steps are being skipped."))
    if traffic_ratio is not None and status != Status.ACTIVE:
        problem = msg("Only an active version has a traffic ratio.")
        raise invalid("traffic_ratio", problem, msg("Leave it out, or set the status to active."))
    with change(actor) as current:
        version = find_version(name, number)
        _require_right(actor, version, status)
        if version.status == status:
            if traffic_ratio is not None:
                _set_ratio(current, version, traffic_ratio, reason)
            return version
        if force:
            version.forced_reason = reason
        else:
            _check_step(version, status)
        _make_room(current, version, status, reason)
        if status == Status.ACTIVE:
            alone = not version.skill.active_versions()
            version.traffic_ratio = float(alone) if traffic_ratio is None else traffic_ratio
        _move(current, version, status, reason, "version.forced" if force else "version.moved")
    return version


def _require_right(actor: Actor, version: Version, status: str) -> None:
    if status == Status.INACTIVE:
        require_owner_or_security(actor, version.skill)
    elif not (status == Status.STAGING and may_develop(actor, version.skill)):
        require_owner(actor, version.skill)


def _check_step(version: Version, status: str) -> None:
    allowed = {
        Status.INACTIVE: version.status != Status.DEV,
        Status.DEPRECATED: version.status == Status.ACTIVE,
        Status.ACTIVE: version.activation is not None and version.status != Status.DEV,
    }
    if not allowed.get(Status(status)):
        raise SkillwardError(
            Code.RELEASE_BLOCKED,
            msg("{version} cannot go from {old} to {new}.", version=version, old=version.status, new=status),
            msg('An admin can force it: skillward release {version} --force --reason "WHY"', version=version),
        )


def _make_room(current: Change, version: Version, status: str, reason: str) -> None:
    """A skill has at most one staging version and two active ones."""
    if status == Status.STAGING:
        for earlier in version.skill.versions.filter(status=Status.STAGING):
            _move(current, earlier, Status.INACTIVE, reason, "version.replaced")
    elif status == Status.ACTIVE and len(active := version.skill.active_versions()) == 2:
        newer, older = active
        _move(current, older if newer.traffic_ratio == 1 else newer, Status.DEPRECATED, reason, "version.replaced")


def _facts(version: Version) -> dict[str, Any]:
    ratio = {"traffic_ratio": version.traffic_ratio} if version.status == Status.ACTIVE else {}
    return {"status": str(version.status), **ratio}


def _move(current: Change, version: Version, status: str, reason: str, action: str) -> None:
    before = _facts(version)
    version.status, version.status_since, version.left_dev = status, timezone.now(), True
    if status == Status.ACTIVE:
        version.activation = current.revision
    version.save()
    current.record(action, version, before, _facts(version), reason)
    current.touch_skill(version.skill)


def _set_ratio(current: Change, version: Version, ratio: float, reason: str) -> None:
    if ratio != version.traffic_ratio:
        before = _facts(version)
        version.traffic_ratio = ratio
        version.save()
        current.record("version.ratio_set", version, before, _facts(version), reason)
        current.touch_skill(version.skill)


def set_enabled(*, actor: Actor, name: str, enabled: bool, reason: str = "") -> Skill:
    require(actor, Power.READ_CATALOG)
    with change(actor) as current:
        skill = find_skill(name)
        require_owner_or_security(actor, skill)
        if skill.enabled != enabled:
            skill.enabled = enabled
            skill.save()
            action = "skill.enabled" if enabled else "skill.killed"
            current.record(action, skill, {"enabled": not enabled}, {"enabled": enabled}, reason)
            current.touch_skill(skill)
    return skill

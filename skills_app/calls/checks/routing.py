"""Which version of a skill a caller gets."""

from msgspec import Struct
from semantic_version import Version

from policies.roles import Right
from skills_app.calls.snapshot.entries import Caller, SkillEntry, Snapshot, VersionEntry
from skills_app.calls.snapshot.toolsets import ToolsetEntry
from skills_app.errors import Code, SkillwardError
from skills_app.manifests.manifest import Manifest, SkillKind
from skills_app.manifests.steps import in_range
from skills_app.messages import either, joined, msg, nearest, shorten
from skills_app.models import Status
from skills_app.stats.buckets import bucket_name, is_covered

# The statuses from which a version range may choose, from least to most preferred.
_PREFERRED: list[str] = [Status.DEV, Status.STAGING, Status.DEPRECATED, Status.ACTIVE]


class Audience(Struct, frozen=True):
    caller: Caller
    user_id: str = ""
    internal: bool = False
    context_id: str = ""

    @property
    def bucket_key(self) -> str:
        return bucket_name(self.caller.name, self.user_id, self.context_id)


# An audience that is no tester and holds no right, for asking what any user of a skill would get.
ANYONE = Audience(Caller(0, "", is_admin=False, holder_keys=frozenset()))


def routed_version(skill: SkillEntry, audience: Audience) -> VersionEntry | None:
    """Returns the user's version, unless the caller's toolsets lack it. No other version then takes its place."""
    version = version_of_user(skill, audience)
    return None if version and skill.version_holders and skill.withholds(audience.caller, version) else version


def version_of_user(skill: SkillEntry, audience: Audience) -> VersionEntry | None:
    if skill.staging and reaches_staging(skill, skill.staging, audience):
        return skill.staging
    for version in skill.active:
        if is_covered(skill.name, version.number, audience.bucket_key, version.traffic_ratio):
            return version
    return None


def served_shares(skill: SkillEntry) -> list[tuple[VersionEntry | None, float]]:
    """Returns the share of all users for whom `routed_version` gives each active version, or None.

    A user has an independent bucket for each version, so the older version covers its ratio of those who are left.
    """
    shares: list[tuple[VersionEntry | None, float]] = []
    left = 1.0
    for version in skill.active:
        shares.append((version, left * version.traffic_ratio))
        left *= 1 - version.traffic_ratio
    return [(version, share) for version, share in (*shares, (None, left)) if share > 0]


def reaches_staging(skill: SkillEntry, staging: VersionEntry, audience: Audience) -> bool:
    if audience.user_id in skill.tester_users or audience.caller.name in skill.tester_agents:
        return True
    return audience.internal and is_covered(skill.name, staging.number, audience.user_id, skill.staging_ratio)


def _may_pin(skill: SkillEntry, version: VersionEntry, audience: Audience) -> bool:
    if skill.version_holders and skill.withholds(audience.caller, version):
        return False
    if version.status not in (Status.DEV, Status.STAGING) or skill.grants(audience.caller, Right.DEVELOP):
        return True
    return version.status == Status.STAGING and reaches_staging(skill, version, audience)


def resolve_version(snapshot: Snapshot, audience: Audience, name: str, pinned: str | None) -> VersionEntry:
    skill = usable_skill(snapshot, audience.caller, name)
    version = routed_version(skill, audience) if pinned is None else skill.versions.get(pinned)
    if version is None or not _may_pin(skill, version, audience):
        raise _not_routed(skill, audience) if pinned is None else _no_such_version(skill, pinned, audience)
    refuse_if_inactive(skill, version)
    return version


def resolve_in_range(
    snapshot: Snapshot, audience: Audience, name: str, wanted: str, *, may_be_dev: bool
) -> VersionEntry:
    skill = usable_skill(snapshot, audience.caller, name)
    return choose_in_range(skill, routed_version(skill, audience), audience, wanted, may_be_dev=may_be_dev)


def choose_in_range(
    skill: SkillEntry, routed: VersionEntry | None, audience: Audience, wanted: str, *, may_be_dev: bool
) -> VersionEntry:
    """Returns the user's routed version if it is in the range, or else the most preferred version they may pin."""
    if routed and in_range(routed.number, wanted):
        return routed
    choices = [
        version
        for version in skill.versions.values()
        if in_range(version.number, wanted) and version.status in _PREFERRED and _may_pin(skill, version, audience)
        if may_be_dev or version.status != Status.DEV
    ]
    # A version range must not bypass a rollout that has not reached this user.
    left_out = not routed and wanted not in skill.versions and (wanted == "*" or skill.active)
    if left_out and not may_be_dev:
        raise _not_routed(skill, audience)
    if not choices:
        cause = msg(
            "{name} has no version in the range {range} that can be called here.", name=skill.name, range=wanted
        )
        raise SkillwardError(Code.SKILL_NOT_FOUND, cause, msg("Tell the user. An owner must release such a version."))
    return max(choices, key=lambda version: (_PREFERRED.index(version.status), Version(version.number)))


def usable_skill(snapshot: Snapshot, caller: Caller, name: str) -> SkillEntry:
    skill = snapshot.skills.get(name)
    if skill is None or not skill.is_open_to(caller):
        raise _no_such_skill(snapshot, caller, name)
    if not skill.enabled:
        raise _disabled(msg("{name} has been switched off.", name=name))
    return skill


def refuse_if_inactive(skill: SkillEntry, version: VersionEntry) -> None:
    if version.status == Status.INACTIVE:
        cause = msg("{name}@{version} is inactive.", name=skill.name, version=version.number)
        if skill.active:
            suggestion = msg("Call /skills/{name} with no version.", name=skill.name)
            raise SkillwardError(Code.SKILL_DISABLED, cause, suggestion)
        raise _disabled(cause)


def of_another_kind(manifest: Manifest, wanted: SkillKind, suggestion: str) -> SkillwardError:
    kinds = {"kind": msg(manifest.kind.value), "wanted": msg(wanted.value)}
    cause = msg("{name} is a {kind}, and not a {wanted}.", name=manifest.name, **kinds)
    return SkillwardError(Code.SKILL_NOT_FOUND, cause, suggestion)


def toolset_named(snapshot: Snapshot, name: str) -> ToolsetEntry:
    if name not in snapshot.toolsets:
        cause = msg("There is no toolset named {name!r}.", name=shorten(name, 64))
        raise SkillwardError(Code.NOT_FOUND, cause, msg("Copy its URL from the Connect page of the admin."))
    return snapshot.toolsets[name]


def _disabled(cause: str) -> SkillwardError:
    suggestion = msg("Do not call it again. Choose another skill from GET /skills, or tell the user.")
    return SkillwardError(Code.SKILL_DISABLED, cause, suggestion)


def _no_such_skill(snapshot: Snapshot, caller: Caller, name: str) -> SkillwardError:
    """Returns the same error whether the skill does not exist or the caller has no right to it."""
    visible = (
        skill.name
        for skill in snapshot.skills.values()
        if skill.is_open_to(caller) and (skill.active or skill.grants(caller, Right.DEVELOP))
    )
    if close := nearest(name, visible, 3):
        suggestion = msg("Did you mean {names}? GET /skills lists what you can call.", names=either(close))
    else:
        suggestion = msg(
            "GET /skills lists what you can call. If this skill exists, security can open it to you with: "
            "skillward grant {name} {account}",
            name=shorten(name, 64),
            account=caller.name,
        )
    cause = msg("There is no skill named {name!r} that you may call.", name=shorten(name, 64))
    return SkillwardError(Code.SKILL_NOT_FOUND, cause, suggestion)


def _choices(skill: SkillEntry, audience: Audience) -> list[VersionEntry]:
    return [v for v in skill.versions.values() if v.status != Status.INACTIVE and _may_pin(skill, v, audience)][:10]


def _no_such_version(skill: SkillEntry, pinned: str, audience: Audience) -> SkillwardError:
    cause = msg("{name} has no version {version!r} that you may call.", name=skill.name, version=shorten(pinned, 64))
    if numbers := [version.number for version in _choices(skill, audience)]:
        return SkillwardError(Code.SKILL_NOT_FOUND, cause, msg("Use one of: {versions}.", versions=", ".join(numbers)))
    return SkillwardError(Code.SKILL_NOT_FOUND, cause, msg("GET /skills lists what you can call."))


def outside_toolsets(version: VersionEntry, caller: Caller) -> SkillwardError:
    cause = msg(
        "{version} is in none of the toolsets that are granted to {account}.",
        version=version.manifest,
        account=caller.name,
    )
    suggestion = msg("Choose another skill from GET /skills. Security can grant this one, or change the toolset.")
    return SkillwardError(Code.SKILL_NOT_FOUND, cause, suggestion)


def _not_routed(skill: SkillEntry, audience: Audience) -> SkillwardError:
    if version := version_of_user(skill, audience):
        return outside_toolsets(version, audience.caller)
    choices = _choices(skill, audience)
    if not choices and any(version.status == Status.INACTIVE for version in skill.versions.values()):
        return _disabled(msg("{name} has no active version.", name=skill.name))
    cause = msg("No version of {name} is released to this user.", name=skill.name)
    if not choices or not skill.grants(audience.caller, Right.DEVELOP):
        suggestion = msg("Choose another skill from GET /skills. An owner of this one can release it to more users.")
        return SkillwardError(Code.SKILL_NOT_FOUND, cause, suggestion)
    reasons = joined(map(_why_not_routed, choices))
    path = f"/skills/{skill.name}/{choices[0].number}"
    return SkillwardError(Code.SKILL_NOT_FOUND, cause, msg("{reasons} Pin it: POST {path}", reasons=reasons, path=path))


def _why_not_routed(version: VersionEntry) -> str:
    if version.status == Status.ACTIVE:
        return msg("{version} covers {ratio:.2%} of users.", version=version.number, ratio=version.traffic_ratio)
    if version.status == Status.STAGING:
        return msg("{version} is in staging, for testers and a share of internal users.", version=version.number)
    status = msg(version.status)
    return msg("{version} is {status}, so it is only reached by pinning.", version=version.number, status=status)

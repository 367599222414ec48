"""Explains why an agent's list of skills is empty, or shorter than someone expects."""

from collections import defaultdict

from msgspec.structs import replace

from policies.models import Account, UserSource
from skills_app.calls.checks.identity import predicted_audience
from skills_app.calls.checks.routing import Audience, routed_version, version_of_user
from skills_app.calls.ownership import default_context
from skills_app.calls.snapshot.entries import SkillEntry, Snapshot, VersionEntry, find_caller
from skills_app.discovery.denials import always_denied
from skills_app.discovery.skills import SkillQuery, callable_versions
from skills_app.manifests.manifest import SkillKind
from skills_app.messages import msg, shorten


def _why_left_out(skill: SkillEntry, audience: Audience, query: SkillQuery, denied: frozenset[int]) -> str | None:
    if not skill.enabled:
        return msg("Switched off")
    if version := routed_version(skill, audience):
        if not query.matches(version):
            is_member = not query.toolset or query.toolset in version.toolsets
            return msg("None of the chosen tags") if is_member else msg("This user's version is not in the toolset")
        return msg("A rule always denies it to this agent") if version.id in denied else None
    if version_of_user(skill, audience):
        return msg("This user's version is in none of the agent's toolsets")
    if skill.active:
        return msg("Released only to a share of users, which this one is not in")
    return msg("Only in staging, for testers") if skill.staging else msg("No version is released")


def explain_list(
    snapshot: Snapshot, account: Account, user_id: str, query: SkillQuery
) -> tuple[list[VersionEntry], list[str]]:
    """Returns the versions of every kind that the account is offered, and sentences that say why others are not."""
    if (caller := find_caller(snapshot, account.pk)) is None:
        return [], [msg("{name} is deactivated.", name=account.name)]
    reasons: list[str] = []
    if not any(key.caller.id == caller.id for key in snapshot.keys_by_id.values()):
        reasons.append(msg("{name} has no API key. An admin issues one under API keys.", name=caller.name))
    audience = predicted_audience(caller, user_id)
    user_id = audience.user_id
    if caller.user_source == UserSource.TOKEN and user_id:
        reasons.append(msg("{name} must name its user by a consent token, and not by X-User-ID.", name=caller.name))
    if snapshot.is_deactivated(user_id):
        return [], [msg("{name} is deactivated.", name=user_id)]
    audience = replace(audience, context_id=default_context(caller.id, user_id))

    granted, left_out = (
        [skill for skill in snapshot.skills_by_name if skill.is_open_to(caller)],
        defaultdict[str, list[str]](list),
    )
    if not snapshot.skills:
        reasons.append(msg("There are no skills yet. An author imports or registers them."))
    elif not granted:
        reasons.append(msg("{name} may call no skill. Security gives it the right under Grants.", name=caller.name))
    denied = always_denied(snapshot, caller)
    for skill in snapshot.skills_by_name if query.toolset else granted:
        if query.toolset and not any(query.toolset in each.toolsets for each in skill.versions.values()):
            continue
        if not skill.is_open_to(caller):
            left_out[msg("In the toolset, but not granted to this agent")].append(skill.name)
        elif why := _why_left_out(skill, audience, query, denied):
            left_out[why].append(skill.name)
    for why, names in left_out.items():
        reasons.append(msg("{why}: {names}.", why=why, names=shorten(", ".join(names), 300)))
    offered = (version for kind in SkillKind for version in callable_versions(snapshot, audience, {}, kind))
    return list(filter(query.matches, offered)), reasons

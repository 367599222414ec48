"""Saves, deletes, grants and revokes toolsets."""

import re
from collections.abc import Collection
from typing import Any

from django.db.models import Q

from policies.models import Account, Actor
from policies.roles import Right, RolePermission
from skills_app.access.actions.grants import check_grant
from skills_app.changes.lookups import find_skill, find_toolset
from skills_app.changes.refusals import invalid
from skills_app.changes.transaction import Change, change
from skills_app.errors import Code, SkillwardError
from skills_app.infra import clock
from skills_app.messages import msg, shorten
from skills_app.models import Skill, Toolset, Version
from skills_app.rights import Holder, ToolsetGrant, holder_keys_of, key_of, require_permission, toolset_grants

_NAME = re.compile(r"[a-z][a-z0-9_-]{0,63}")
_TAG = re.compile(r"[^\s,，、]([^,，、\n]{0,62}[^\s,，、])?")


def _touch(current: Change, toolset: Toolset) -> None:
    """Makes every process read the toolset again, and each skill that may be in it."""
    tagged = Version.objects.filter(tags__name__in=toolset.tags).values("skill")
    Skill.objects.filter(Q(pk__in=toolset.skills.values("pk")) | Q(pk__in=tagged)).update(revision=current.revision)
    current.touch_access()


def _checked_tags(tags: Collection[str]) -> list[str]:
    if (wrong := next((tag for tag in tags if not _TAG.fullmatch(tag)), None)) is not None:
        problem = msg("No version can have the tag {tag!r}.", tag=shorten(wrong, 80))
        raise invalid("tags", problem, msg("Write each tag on its own, in up to 64 characters with no comma."))
    return sorted(set(tags))


def _checked_skills(names: Collection[str]) -> list[Skill]:
    found = Skill.objects.in_bulk(names, field_name="name")
    try:
        return [found.get(name) or find_skill(name) for name in names]
    except SkillwardError as error:
        raise invalid("skills", error.message, error.suggestion) from None


def _refuse_widening_own(actor: Actor, toolset: Toolset, before: dict[str, Any], after: dict[str, Any]) -> None:
    """Otherwise someone in security could give themselves any skill, which `check_grant` refuses."""
    has_more = any(set(after[key]) - set(before[key]) for key in ("skills", "tags"))
    if not (has_more or before["read_only"] > after["read_only"]) or not isinstance(actor, Account) or actor.is_admin:
        return
    if not holder_keys_of(actor).isdisjoint(key_of(grant.holder) for grant in toolset_grants(toolset=toolset)):
        cause = msg("Only an admin adds to a toolset that is granted to themselves, or to a group that they are in.")
        raise SkillwardError(Code.FORBIDDEN, cause, msg("Ask an admin, or someone else in security."))


def save_toolset(*, actor: Actor, name: str, is_new: bool = False, reason: str = "", **given: Any) -> Toolset:
    """Sets whichever of description, skills, tags, read_only and max_chars are given."""
    require_permission(actor, RolePermission.EDIT_GRANTS)
    if is_new and not _NAME.fullmatch(name):
        fix = msg("Use at most 64 lower-case letters, digits, _ and -, starting with a letter.")
        raise invalid("name", msg("That cannot be a toolset's name, which is part of its URL."), fix)
    with change(actor) as current:
        if is_new and Toolset.objects.filter(name=name).exists():
            problem = msg("The toolset {name} exists.", name=name)
            raise invalid("name", problem, msg("Choose another name, or edit that toolset."))
        toolset = Toolset.objects.create(name=name) if is_new else find_toolset(name)
        before = toolset.facts
        after = before | given | {"tags": _checked_tags(given.get("tags", toolset.tags))}
        after["skills"] = sorted(set(after["skills"]))
        if is_new or after != before:
            _refuse_widening_own(actor, toolset, before, after)
            if not is_new:
                _touch(current, toolset)
            for field in after.keys() - {"skills"}:
                setattr(toolset, field, after[field])
            toolset.changed_by, toolset.changed_at = actor.name, clock.now()
            toolset.save()
            toolset.skills.set(_checked_skills(after["skills"]))
            _touch(current, toolset)
            action = "toolset.created" if is_new else "toolset.updated"
            current.record(action, toolset, None if is_new else before, after, reason)
    return toolset


def delete_toolset(*, actor: Actor, name: str, reason: str = "") -> None:
    """Its grants go with it, so a later toolset of the same name starts with none."""
    require_permission(actor, RolePermission.EDIT_GRANTS)
    with change(actor) as current:
        toolset = find_toolset(name)
        for grant in toolset_grants(toolset=toolset):
            remove_toolset_grant(current, grant, reason)
        current.record("toolset.deleted", toolset, before=toolset.facts, reason=reason)
        _touch(current, toolset)
        toolset.delete()


def grant_toolset(*, actor: Actor, name: str, holder: Holder, reason: str = "") -> bool:
    """Returns whether the grant is new."""
    check_grant(actor, holder, Right.CALL)
    with change(actor) as current:
        grant = ToolsetGrant(find_toolset(name), holder)
        if is_new := grant.save():
            current.record("toolset.granted", grant.toolset, after=grant.as_dict(), reason=reason)
            _touch(current, grant.toolset)
    return is_new


def revoke_toolset(*, actor: Actor, name: str, holder: Holder, reason: str = "") -> None:
    require_permission(actor, RolePermission.EDIT_GRANTS)
    with change(actor) as current:
        if not remove_toolset_grant(current, ToolsetGrant(find_toolset(name), holder), reason):
            cause = msg("The toolset {toolset} is not granted to {name}.", toolset=name, name=holder.name)
            raise SkillwardError(Code.NOT_FOUND, cause, msg("Check the toolset's grants: a group may hold it."))


def remove_toolset_grant(current: Change, grant: ToolsetGrant, reason: str = "") -> bool:
    """Returns False if there is no such grant."""
    if existed := grant.delete():
        current.record("toolset.revoked", grant.toolset, before=grant.as_dict(), reason=reason)
        _touch(current, grant.toolset)
    return existed

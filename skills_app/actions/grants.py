from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from django.contrib.auth.models import Group, Permission

from policies.models import Account, Actor
from policies.roles import Power, Right
from skills_app.actions.base import Change, change, invalid, require
from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg
from skills_app.models import AccountGrant, GroupGrant, Skill

Holder = Account | Group


@dataclass(frozen=True)
class Grant:
    skill: Skill
    holder: Holder
    right: str

    @property
    def kind(self) -> str:
        return "account" if isinstance(self.holder, Account) else "group"

    def as_dict(self) -> dict[str, str]:
        return {self.kind: self.holder.name, "right": str(self.right)}


def grants_on(skill: Skill) -> list[Grant]:
    by_account = AccountGrant.objects.filter(content_object=skill).select_related("user", "permission")
    by_group = GroupGrant.objects.filter(content_object=skill).select_related("group", "permission")
    grants = [Grant(skill, row.user, row.permission.codename) for row in by_account]
    grants += [Grant(skill, row.group, row.permission.codename) for row in by_group]
    return sorted(grants, key=lambda grant: (grant.right, grant.holder.name))


def grants_to(holder: Holder) -> list[Grant]:
    table, key = _table_for(holder)
    rows = table.objects.filter(**key).select_related("content_object", "permission")
    return [Grant(row.content_object, holder, row.permission.codename) for row in rows.order_by("content_object__name")]


def _table_for(holder: Holder) -> tuple[type[AccountGrant | GroupGrant], dict[str, Any]]:
    return (AccountGrant, {"user": holder}) if isinstance(holder, Account) else (GroupGrant, {"group": holder})


def add_grant(current: Change, grant: Grant) -> bool:
    table, key = _table_for(grant.holder)
    permission = Permission.objects.get(content_type__app_label="skills_app", codename=grant.right)
    _, created = table.objects.get_or_create(content_object=grant.skill, permission=permission, **key)
    if created:
        current.record("grant.added", grant.skill, after=grant.as_dict())
        current.touch_skill(grant.skill)
    return created


def grant_right(*, actor: Actor, skills: Iterable[Skill], holder: Holder, right: str) -> int:
    """Returns how many of the grants are new."""
    require(actor, Power.EDIT_GRANTS)
    if isinstance(holder, Account):
        is_own = holder.pk == actor.pk
        if right == Right.RELEASE and not holder.may(Power.RELEASE):
            problem = msg("{name} is not an owner, so cannot hold release.", name=holder.name)
            raise invalid("right", problem, msg("Have an admin give them the role owner first."))
    else:
        is_own = Account.objects.filter(name=actor.name, groups=holder).exists()
    if is_own and not actor.is_admin:
        cause = msg("Only an admin grants rights to themselves, or to a group that they are in.")
        raise SkillwardError(Code.FORBIDDEN, cause, msg("Ask an admin, or someone else in security."))
    with change(actor) as current:
        return sum(add_grant(current, Grant(skill, holder, right)) for skill in skills)


def revoke_right(*, actor: Actor, skill: Skill, holder: Holder, right: str) -> None:
    require(actor, Power.EDIT_GRANTS)
    table, key = _table_for(holder)
    with change(actor) as current:
        deleted, _ = table.objects.filter(content_object=skill, permission__codename=right, **key).delete()
        if not deleted:
            cause = msg("{name} does not hold {right} on {skill}.", name=holder.name, right=right, skill=skill.name)
            raise SkillwardError(Code.NOT_FOUND, cause, msg("Check the skill's grants: a group may hold the right."))
        current.record("grant.removed", skill, before=Grant(skill, holder, right).as_dict())
        current.touch_skill(skill)

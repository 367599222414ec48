"""Who holds which right on which skill."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from django.contrib.auth.models import Group
from django.db.models import Q, QuerySet

from policies.models import Account
from policies.roles import Right, Role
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


def grants_on(*skills: Skill) -> list[Grant]:
    by_id = {skill.pk: skill for skill in skills}
    by_account = AccountGrant.objects.filter(content_object__in=by_id).select_related("user", "permission")
    by_group = GroupGrant.objects.filter(content_object__in=by_id).select_related("group", "permission")
    grants = [Grant(by_id[row.content_object_id], row.user, row.permission.codename) for row in by_account]
    grants += [Grant(by_id[row.content_object_id], row.group, row.permission.codename) for row in by_group]
    return sorted(grants, key=lambda grant: (grant.skill.name, grant.right, grant.holder.name))


def grants_to(holder: Holder) -> list[Grant]:
    table, key = table_for(holder)
    rows = table.objects.filter(**key).select_related("content_object", "permission")
    return [Grant(row.content_object, holder, row.permission.codename) for row in rows.order_by("content_object__name")]


def table_for(holder: Holder) -> tuple[type[AccountGrant | GroupGrant], dict[str, Any]]:
    return (AccountGrant, {"user": holder}) if isinstance(holder, Account) else (GroupGrant, {"group": holder})


_CALLING = (Right.CALL, Right.DEVELOP)


def agents() -> QuerySet[Account]:
    return Account.objects.filter(is_active=True, groups__name=Role.AGENT)


def agents_that_may_call(skill: Skill) -> QuerySet[Account]:
    holders = [grant.holder for grant in grants_on(skill) if grant.right in _CALLING]
    members = Account.objects.filter(groups__in=[holder for holder in holders if isinstance(holder, Group)])
    return agents().filter(Q(pk__in=[h.pk for h in holders if isinstance(h, Account)]) | Q(pk__in=members))


def skills_matching(text: str, *, or_holder: bool = False) -> QuerySet[Skill]:
    found = Q(name__icontains=text)
    if or_holder and text:
        found |= Q(pk__in=AccountGrant.objects.filter(user__name__icontains=text).values("content_object"))
        found |= Q(pk__in=GroupGrant.objects.filter(group__name__icontains=text).values("content_object"))
    return Skill.objects.filter(found)


def call_matrix(skills: list[Skill], accounts: list[Account]) -> list[tuple[Skill, list[tuple[Account, list[Grant]]]]]:
    """For each skill and account, the grants by which the account may call the skill."""
    held = {account: {account, *account.groups.all()} for account in accounts}
    by_skill = defaultdict(list)
    for grant in grants_on(*skills):
        if grant.right in _CALLING:
            by_skill[grant.skill].append(grant)
    return [(s, [(a, [g for g in by_skill[s] if g.holder in held[a]]) for a in accounts]) for s in skills]

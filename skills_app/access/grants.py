"""Queries for the admin's pages about grants: which agents may call which skills."""

from collections import defaultdict
from typing import NamedTuple

from django.contrib.auth.models import Group
from django.db.models import Q, QuerySet

from policies.models import Account
from policies.roles import Role
from skills_app.access.toolsets import granted_toolsets_of
from skills_app.calls.runtime import current_snapshot
from skills_app.models import Skill
from skills_app.rights import CALLING_RIGHTS, Grant, accounts_among, granted_to_name, grants_on, holder_keys_of


def agents() -> QuerySet[Account]:
    return Account.objects.filter(is_active=True, groups__name=Role.AGENT)


def agents_that_may_call(skill: Skill) -> QuerySet[Account]:
    holders = current_snapshot().skills[skill.name].holders
    return agents().filter(pk__in=accounts_among({key for right in CALLING_RIGHTS for key in holders.get(right, ())}))


def skills_matching(text: str, *, or_holder: bool = False) -> QuerySet[Skill]:
    by_holder = granted_to_name(text) | Q(name__in=_in_toolsets_of(text)) if or_holder and text else Q()
    return Skill.objects.filter(Q(name__icontains=text) | by_holder)


def _in_toolsets_of(text: str) -> list[str]:
    """Returns the skills in the toolsets that a holder whose name contains the text has, also by a group."""
    if not (snapshot := current_snapshot()).toolsets:
        return []
    groups = {("group", pk) for pk in Group.objects.filter(user__name__icontains=text).values_list("pk", flat=True)}
    held = {
        toolset.name
        for toolset in snapshot.toolsets.values()
        if any(key in groups or text.casefold() in name.casefold() for key, name in toolset.holders.items())
    }
    skills = snapshot.skills.values() if held else ()
    return [skill.name for skill in skills if any(held & version.toolsets for version in skill.versions.values())]


class MatrixCell(NamedTuple):
    """The grants and the toolsets by which one account may call one skill."""

    agent: Account
    grants: list[Grant]
    toolsets: list[str]


def call_matrix(skills: list[Skill], accounts: list[Account]) -> list[tuple[Skill, list[MatrixCell]]]:
    by_skill, keys = defaultdict(list), {account: holder_keys_of(account) for account in accounts}
    for grant in grants_on(*skills):
        if grant.right in CALLING_RIGHTS:
            by_skill[grant.skill].append(grant)
    snapshot = current_snapshot()

    def cell(skill: Skill, account: Account) -> MatrixCell:
        toolsets = (each for each in granted_toolsets_of(snapshot, skill.name) if keys[account] & each.holders.keys())
        grants = [grant for grant in by_skill[skill] if grant.holder_key in keys[account]]
        return MatrixCell(account, grants, [toolset.name for toolset in toolsets])

    return [(skill, [cell(skill, account) for account in accounts]) for skill in skills]

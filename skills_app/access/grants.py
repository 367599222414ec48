"""Queries for the admin's pages about grants: which agents may call which skills."""

from collections import defaultdict

from django.db.models import Q, QuerySet

from policies.models import Account
from policies.roles import Role
from skills_app.models import Skill
from skills_app.rights import CALLING_RIGHTS, Grant, accounts_holding, granted_to_name, grants_on, holder_keys_of


def agents() -> QuerySet[Account]:
    return Account.objects.filter(is_active=True, groups__name=Role.AGENT)


def agents_that_may_call(skill: Skill) -> QuerySet[Account]:
    return agents().filter(pk__in=accounts_holding(skill, *CALLING_RIGHTS))


def skills_matching(text: str, *, or_holder: bool = False) -> QuerySet[Skill]:
    return Skill.objects.filter(Q(name__icontains=text) | (granted_to_name(text) if or_holder and text else Q()))


def call_matrix(skills: list[Skill], accounts: list[Account]) -> list[tuple[Skill, list[tuple[Account, list[Grant]]]]]:
    """Returns, for each skill and account, the grants by which the account may call the skill."""
    by_skill, keys = defaultdict(list), {account: holder_keys_of(account) for account in accounts}
    for grant in grants_on(*skills):
        if grant.right in CALLING_RIGHTS:
            by_skill[grant.skill].append(grant)
    return [(s, [(a, [g for g in by_skill[s] if g.holder_key in keys[a]]) for a in accounts]) for s in skills]

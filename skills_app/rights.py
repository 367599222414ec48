"""Who may do what to a skill. This is the only module that reads or writes grants.

An account needs a role permission, such as "release skills", and for some actions also a right on that one skill.
Rights are django-guardian's object permissions, and an account also holds those of its groups. A grant on a toolset
gives `call` on its members, which the snapshot works out.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from django.contrib.auth.models import Group, Permission
from django.contrib.contenttypes.models import ContentType
from django.db.models import Q, QuerySet, Subquery
from guardian.shortcuts import assign_perm, remove_perm

from policies.models import Account, Actor
from policies.roles import Right, RolePermission
from skills_app.errors import Code, SkillwardError
from skills_app.infra.rows import insert_rows
from skills_app.messages import either, msg
from skills_app.models import AccountGrant, AccountToolsetGrant, GroupGrant, GroupToolsetGrant, Skill, Toolset, Version

Holder = Account | Group
# A holder's kind and id, such as ("group", 7). The snapshot keeps these in place of model instances.
HolderKey = tuple[str, int]

CALLING_RIGHTS = (Right.CALL, Right.DEVELOP)
_TABLES: dict[str, tuple[Any, str]] = {"account": (AccountGrant, "user"), "group": (GroupGrant, "group")}
_TOOLSET_TABLES: dict[str, tuple[Any, str]] = {
    "account": (AccountToolsetGrant, "user"),
    "group": (GroupToolsetGrant, "group"),
}


@dataclass(frozen=True)
class Grant:
    skill: Skill
    holder: Holder
    right: str

    @property
    def kind(self) -> str:
        return _kind_of(self.holder)

    def as_dict(self) -> dict[str, str]:
        return {self.kind: self.holder.name, "right": str(self.right)}

    @property
    def holder_key(self) -> HolderKey:
        return key_of(self.holder)

    def delete(self) -> bool:
        """Removes the grant, and returns whether it existed."""
        deleted = remove_perm(self.right, self.holder, self.skill)
        return bool(deleted and deleted[0])


@dataclass(frozen=True)
class ToolsetGrant:
    toolset: Toolset
    holder: Holder

    @property
    def kind(self) -> str:
        return _kind_of(self.holder)

    def as_dict(self) -> dict[str, str]:
        return {self.kind: self.holder.name}

    def save(self) -> bool:
        """Stores the grant, and returns whether it is new."""
        if is_new := not toolset_grants(toolset=self.toolset, holder=self.holder):
            assign_perm(Right.CALL, self.holder, self.toolset)
        return is_new

    def delete(self) -> bool:
        """Removes the grant, and returns whether it existed."""
        deleted = remove_perm(Right.CALL, self.holder, self.toolset)
        return bool(deleted and deleted[0])


def toolset_grants(*, toolset: Toolset | None = None, holder: Holder | None = None) -> list[ToolsetGrant]:
    found = []
    for table, column in [_TOOLSET_TABLES[_kind_of(holder)]] if holder else _TOOLSET_TABLES.values():
        filters = {name: value for name, value in (("content_object", toolset), (column, holder)) if value}
        rows = table.objects.filter(**filters).select_related("content_object", column)
        found += [ToolsetGrant(row.content_object, getattr(row, column)) for row in rows]
    return sorted(found, key=lambda grant: (grant.toolset.name, grant.holder.name))


def save_grants(skills: Collection[Skill], holder: Holder, right: str) -> list[Skill]:
    """Gives the holder the right on each skill. Returns the skills on which that is new."""
    table, column = _TABLES[_kind_of(holder)]
    permission = Permission.objects.get(content_type=ContentType.objects.get_for_model(Skill), codename=right)
    grant = {f"{column}_id": holder.pk, "permission_id": permission.pk}
    existing = table.objects.filter(**grant, content_object__in=[skill.pk for skill in skills])
    held = set(existing.values_list("content_object", flat=True))
    new = [skill for skill in dict.fromkeys(skills) if skill.pk not in held]
    insert_rows(table, [grant | {"content_object_id": skill.pk} for skill in new])
    return new


def key_of(holder: Holder) -> HolderKey:
    return _kind_of(holder), holder.pk


def _kind_of(holder: Holder) -> str:
    return "account" if isinstance(holder, Account) else "group"


def _grants(
    kinds: Iterable[str], holder: Holder | None = None, limit: int | None = None, **filters: Any
) -> Iterator[Grant]:
    for table, column in map(_TABLES.__getitem__, kinds):
        rows = table.objects.filter(**filters, **({column: holder} if holder else {}))
        for row in rows.select_related("content_object", column, "permission").order_by("content_object__name")[:limit]:
            yield Grant(row.content_object, getattr(row, column), row.permission.codename)


def grants_on(*skills: Skill) -> list[Grant]:
    grants = _grants(_TABLES, content_object__in=skills)
    return sorted(grants, key=lambda grant: (grant.skill.name, grant.right, grant.holder.name))


def grants_to(holder: Holder, limit: int | None = None) -> list[Grant]:
    return list(_grants([_kind_of(holder)], holder, limit))


def holds_any_grant(holder: Holder) -> bool:
    return bool(grants_to(holder, 1) or toolset_grants(holder=holder))


def rights_of_groups() -> Iterable[tuple[str, str, str]]:
    """Returns the group's name, the right and the skill's name of each grant to a group."""
    return GroupGrant.objects.values_list("group__name", "permission__codename", "content_object__name")


def _has_grant(filters_for: Callable[[str], dict[str, Any]]) -> Q:
    """Returns a filter for the skills with a matching grant. `filters_for` is given the name of the holder's column."""
    to_accounts, to_groups = (table.objects.filter(**filters_for(column)) for table, column in _TABLES.values())
    return Q(pk__in=to_accounts.values("content_object")) | Q(pk__in=to_groups.values("content_object"))


def granted_to_name(text: str) -> Q:
    """Returns a filter for the skills that a holder whose name contains the text has a right on, also by a group."""
    groups = Group.objects.filter(user__name__icontains=text)
    through_groups = Q(pk__in=GroupGrant.objects.filter(group__in=groups).values("content_object"))
    return _has_grant(lambda holder: {f"{holder}__name__icontains": text}) | through_groups


def _granted(right: Right, among: Collection[Skill] | None, account: Account | None = None) -> Q:
    """Returns a filter for the skills on which the account holds the right or, without an account, anyone does.

    Only a grant gives a right. Django's superuser flag and its model-wide permissions give none.
    """
    permission = Permission.objects.filter(content_type__model="skill", codename=right).order_by().values("pk")
    # The skills are named in the subquery too, so that it does not read all of the account's grants.
    filters = {"permission": Subquery(permission)} | ({} if among is None else {"content_object__in": among})
    holders = {"user": {"user": account}, "group": {"group__user": account}}
    return _has_grant(lambda column: filters | (holders[column] if account else {}))


def _skills(among: Collection[Skill] | None) -> QuerySet[Skill]:
    return (Skill.objects.all() if among is None else Skill.objects.filter(pk__in=[s.pk for s in among])).order_by()


def holder_keys(account_id: int, group_ids: Iterable[int]) -> frozenset[HolderKey]:
    """Returns the holders whose grants count for an account: the account itself, and its groups."""
    return frozenset([("account", account_id), *(("group", pk) for pk in group_ids)])


def holder_keys_of(account: Account) -> frozenset[HolderKey]:
    return holder_keys(account.pk, account.group_ids)


def holders_by_skill(skills: QuerySet[Skill]) -> dict[int, dict[str, set[HolderKey]]]:
    """Returns who holds each right on each skill. Guardian's shortcuts would need a query for each skill or account."""
    found: dict[int, dict[str, set[HolderKey]]] = defaultdict(lambda: defaultdict(set))
    for kind, (table, column) in _TABLES.items():
        rows = table.objects.filter(content_object__in=skills)
        for skill_id, right, holder_id in rows.values_list("content_object", "permission__codename", column):
            found[skill_id][right].add((kind, holder_id))
    return found


def accounts_among(holders: Collection[HolderKey]) -> QuerySet[Account]:
    """Returns the accounts that are one of these holders, or are in one."""
    accounts, groups = ([pk for kind, pk in holders if kind == wanted] for wanted in _TABLES)
    members = Account.groups.through.objects.filter(group__in=groups).values("account")
    return Account.objects.filter(Q(pk__in=accounts) | Q(pk__in=members))


def holds(actor: Actor, right: Right, skill: Skill) -> bool:
    return isinstance(actor, Account) and _skills([skill]).filter(_granted(right, [skill], actor)).exists()


def is_granted(right: Right, skill: Skill) -> bool:
    """Returns whether any account or group holds the right, even a group that has no members."""
    return _skills([skill]).filter(_granted(right, [skill])).exists()


def may_develop(actor: Actor, skill: Skill) -> bool:
    return actor.is_admin or (actor.may(RolePermission.REGISTER) and holds(actor, Right.DEVELOP, skill))


def may_release(actor: Actor, skill: Skill) -> bool:
    if actor.is_admin or not actor.may(RolePermission.RELEASE):
        return actor.is_admin
    return not is_granted(Right.RELEASE, skill) or holds(actor, Right.RELEASE, skill)


def may_stop(actor: Actor, skill: Skill) -> bool:
    return actor.may(RolePermission.STOP_ANY_SKILL) or may_release(actor, skill)


def may_revise(actor: Actor, skill: Skill) -> bool:
    """Returns whether the actor may make a new version. An owner's can change only texts and settings."""
    return may_develop(actor, skill) or may_release(actor, skill)


def may_add_examples(actor: Actor, skill: Skill) -> bool:
    """Returns whether the actor may turn a real call into an example, which publishes its payload."""
    is_security = actor.may(RolePermission.REVIEW_SECURITY)
    return actor.may(RolePermission.READ_PAYLOADS) and (is_security or may_revise(actor, skill))


def may_edit_draft(actor: Actor, version: Version) -> bool:
    if may_develop(actor, version.skill):
        return True
    return may_release(actor, version.skill) and version.authors.filter(pk=actor.pk or 0).exists()


def owned_skills(account: Actor, among: Collection[Skill] | None = None) -> set[int]:
    """Returns the ids of the skills for which `may_release` is true."""
    if not account.may(RolePermission.RELEASE):
        return set()
    skills = _skills(among)
    if isinstance(account, Account) and not account.is_admin:
        skills = skills.filter(~_granted(Right.RELEASE, among) | _granted(Right.RELEASE, among, account))
    return set(skills.values_list("pk", flat=True))


def developed_skills(account: Account, among: Collection[Skill] | None = None) -> set[int]:
    if not account.may(RolePermission.REGISTER):
        return set()
    return set(_skills(among).filter(_granted(Right.DEVELOP, among, account)).values_list("pk", flat=True))


def require_permission(actor: Actor, permission: RolePermission) -> None:
    if not actor.may(permission):
        raise SkillwardError(
            Code.FORBIDDEN,
            msg("{name} may not {do}.", name=actor.name, do=msg(permission.label)),
            msg("Use an account with the role {roles}.", roles=either(permission.roles)),
        )


def require_developer(actor: Actor, skill: Skill) -> None:
    if not may_develop(actor, skill):
        raise SkillwardError(
            Code.FORBIDDEN,
            msg("{account} is not a developer of {skill}.", account=actor.name, skill=skill.name),
            msg(
                "Choose another name, or have security run: skillward grant {skill} {account} --right develop",
                skill=skill.name,
                account=actor.name,
            ),
        )


def require_draft_editor(actor: Actor, version: Version) -> None:
    if not may_edit_draft(actor, version):
        require_permission(actor, RolePermission.REGISTER)
        require_developer(actor, version.skill)


def require_owner(actor: Actor, skill: Skill) -> None:
    if not may_release(actor, skill):
        raise SkillwardError(
            Code.FORBIDDEN,
            msg("{account} is not an owner of {skill}.", account=actor.name, skill=skill.name),
            msg("This needs the role owner and, if the skill has named owners, the release right on it."),
        )


def require_owner_or_security(actor: Actor, skill: Skill) -> None:
    if not may_stop(actor, skill):
        cause = msg("{account} may not stop or restart {skill}.", account=actor.name, skill=skill.name)
        raise SkillwardError(Code.FORBIDDEN, cause, msg("Ask security, or one of the skill's owners."))


def require_developer_or_owner(actor: Actor, skill: Skill) -> None:
    if not may_revise(actor, skill):
        cause = msg("{account} neither develops nor owns {skill}.", account=actor.name, skill=skill.name)
        raise SkillwardError(Code.FORBIDDEN, cause, msg("Ask one of the skill's developers or owners."))

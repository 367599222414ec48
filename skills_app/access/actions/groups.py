"""Actions that change groups. An admin, the identity provider and the directory each remove only what they gave."""

from collections.abc import Collection, Iterator
from typing import Any

from django.contrib.auth.models import Group

from policies.models import Account, Actor, MembershipSource, Source
from policies.names import folded
from policies.roles import ROLE_NAMES, RolePermission
from skills_app.access.actions.account_changes import account_change, before_changing, require_snapshot
from skills_app.access.actions.accounts import check_name
from skills_app.access.groups import members_of
from skills_app.calls.snapshot.entries import is_any_in_snapshot
from skills_app.changes.lookups import find_account
from skills_app.changes.refusals import invalid
from skills_app.changes.transaction import RowChange
from skills_app.infra.rows import delete_rows_where, in_batches, insert_rows, placeholders, select_rows_where
from skills_app.messages import msg
from skills_app.models.instances import select_models
from skills_app.rights import grants_to, require_permission, toolset_grants

_Membership = Account.groups.through


def group_named_like(name: str) -> str | None:
    """Returns a group's name that differs at most in case. SQLite's own comparison knows only ASCII."""
    return next((each for each in Group.objects.values_list("name", flat=True) if folded(each) == folded(name)), None)


def _refuse_role(name: str) -> None:
    if name in ROLE_NAMES:
        raise invalid("name", msg("{name} is a role.", name=name), msg("Set roles on each account instead."))


def _rows_of(group: Group, accounts: Collection[Account]) -> Iterator[tuple[str, list[int]]]:
    """Yields conditions for the accounts' rows in the group, with their values. The ORM is too slow for a directory."""
    for ids in in_batches(account.pk for account in accounts):
        yield f"group_id = %s AND account_id IN ({placeholders(ids)})", [group.pk, *ids]


def _sources_of(group: Group, accounts: Collection[Account]) -> dict[int, set[str]]:
    sources = {account.pk: set[str]() for account in accounts}
    for where, values in _rows_of(group, accounts):
        for row in select_rows_where(MembershipSource, ("account_id", "source"), where, values):
            sources[row["account_id"]].add(row["source"])
    return sources


def _before_moving(current: RowChange, accounts: Collection[Account]) -> None:
    if is_any_in_snapshot([account.pk for account in accounts]):
        require_snapshot(current)
    before_changing(current, accounts)


def _record(current: RowChange, action: str, group: Group, source: Source, accounts: Collection[Account]) -> None:
    # An admin's change has one event, which lists the members before and after it.
    if accounts and source != Source.ADMIN:
        current.record(action, group, after={"source": source.value, "members": sorted(map(str, accounts))})


def add_members(current: RowChange, group: Group, source: Source, accounts: Collection[Account]) -> None:
    sources = _sources_of(group, accounts)
    given = [account for account in accounts if source not in sources[account.pk]]
    joining = [account for account in given if not sources[account.pk]]
    _before_moving(current, joining)
    _insert_members(current, group, source, given, joining)


def add_new_account(current: RowChange, group: Group, source: Source, account: Account) -> None:
    """Does what `add_members` does for an account that this transaction has made, about which nothing need be read."""
    before_changing(current, [account])
    _insert_members(current, group, source, [account], [account])


def _insert_members(
    current: RowChange, group: Group, source: Source, given: list[Account], joining: list[Account]
) -> None:
    _refuse_role(group.name)
    insert_rows(MembershipSource, [{"group_id": group.pk, "account_id": a.pk, "source": source.value} for a in given])
    insert_rows(_Membership, [{"group_id": group.pk, "account_id": account.pk} for account in joining])
    _record(current, "group.members_added", group, source, given)


def remove_members(current: RowChange, group: Group, source: Source, accounts: Collection[Account]) -> None:
    """Takes back what this source gave. An account that another source has put in the group stays in it."""
    sources = _sources_of(group, accounts)
    taken = [account for account in accounts if source in sources[account.pk]]
    leaving = [account for account in taken if len(sources[account.pk]) == 1]
    _before_moving(current, leaving)
    for where, values in _rows_of(group, taken):
        delete_rows_where(MembershipSource, f"{where} AND source = %s", [*values, source.value])
    for where, values in _rows_of(group, leaving):
        delete_rows_where(_Membership, where, values)
    _record(current, "group.members_removed", group, source, taken)


def get_or_create_group(current: RowChange, name: str) -> Group:
    """Call it in a change to accounts, since those take turns."""
    for group in select_models(Group, "name = %s", [name]):
        return group
    current.record("group.created", group := Group.objects.create(name=name), after={"members": []})
    return group


def save_group(*, actor: Actor, name: str, members: Collection[str], create: bool) -> Group:
    """Replaces the members that admins added. Those that the provider or the directory gave stay theirs, listed or not.

    Otherwise an admin who sent back the list that they had read would keep those people in the group for ever.
    """
    require_permission(actor, RolePermission.EDIT_ACCOUNTS)
    check_name(name)
    _refuse_role(name)
    with account_change(actor) as current:
        if create and (taken := group_named_like(name)):
            raise invalid("name", msg("The group {name} exists.", name=taken), msg("Edit it, or choose another name."))
        group, created = Group.objects.get_or_create(name=name)
        before = [] if created else members_of(group, Source.ADMIN)
        listed = {find_account(member) for member in members}
        sources = _sources_of(group, listed)
        add_members(current, group, Source.ADMIN, [account for account in listed if not sources[account.pk]])
        remove_members(current, group, Source.ADMIN, [find_account(each) for each in set(before) - set(members)])
        after = {"members": members_of(group, Source.ADMIN)}
        current.record(
            "group.created" if created else "group.updated", group, None if created else {"members": before}, after
        )
    return group


def leave_group(*, actor: Actor, group: Group, account: Account) -> None:
    """Takes the account out of the group, whoever put it there."""
    require_permission(actor, RolePermission.EDIT_ACCOUNTS)
    with account_change(actor) as current:
        save_group(
            actor=actor, name=group.name, members=set(members_of(group, Source.ADMIN)) - {account.name}, create=False
        )
        for source in (Source.PROVIDER, Source.DIRECTORY):
            remove_members(current, group, source, [account])


def delete_group(*, actor: Actor, group: Group) -> None:
    require_permission(actor, RolePermission.EDIT_ACCOUNTS)
    _refuse_role(group.name)
    with account_change(actor) as current:
        members = list(Account.objects.filter(groups=group).only("name", "user_id"))
        before_changing(current, members)
        grants = [{"skill": grant.skill.name, "right": grant.right} for grant in grants_to(group)]
        before: dict[str, Any] = {"members": list(map(str, members)), "grants": grants}
        if toolsets := [grant.toolset.name for grant in toolset_grants(holder=group)]:
            before["toolsets"] = toolsets
        current.record("group.deleted", group, before=before)
        group.delete()

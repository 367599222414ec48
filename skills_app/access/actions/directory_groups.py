"""Actions by which a directory creates, changes and deletes its groups.

Its members join the groups that SKILLWARD_OIDC_GROUPS maps it to, or else a new group. A name alone never leads to a
group that exists, since whoever may name a group in the directory could then hand out that group's rights.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from django.conf import settings
from django.contrib.auth.models import Group

from policies.models import Account, Actor, DirectoryGroup, DirectoryUser, Source
from policies.names import as_name, folded, unused_name
from policies.roles import RolePermission
from skills_app.access.actions.account_changes import frequent_account_change
from skills_app.access.actions.directory_entries import find_entry, set_document
from skills_app.access.actions.groups import add_members, get_or_create_group, remove_members
from skills_app.access.directory import mapped_groups
from skills_app.changes.refusals import invalid
from skills_app.changes.transaction import RowChange
from skills_app.infra.ids import uuid7
from skills_app.infra.rows import (
    as_row,
    delete_rows_where,
    in_batches,
    insert_rows,
    placeholders,
    select_rows,
    select_rows_where,
    stored_key,
    update_rows,
)
from skills_app.messages import msg
from skills_app.models.instances import select_models
from skills_app.rights import holds_any_grant, require_permission

_Member = DirectoryGroup.members.through
_IS_FILLED_BY = "id IN (SELECT group_id FROM policies_directorygroup_groups WHERE directorygroup_id = %s)"
_IS_STILL_GIVEN = """EXISTS (
    SELECT 1 FROM policies_directorygroup_members JOIN policies_directorygroup_groups USING (directorygroup_id)
    WHERE directoryuser_id = policies_directoryuser.id AND group_id = %s
)"""


@dataclass
class MemberChanges:
    """The users who join and leave. With `replaces`, everyone who is not in `added` leaves."""

    added: set[UUID] = field(default_factory=set)
    removed: set[UUID] = field(default_factory=set)
    replaces: bool = False


def create_directory_group(*, actor: Actor, document: dict[str, Any], members: set[UUID]) -> DirectoryGroup:
    require_permission(actor, RolePermission.PROVISION)

    def create(current: RowChange) -> DirectoryGroup:
        group = DirectoryGroup(id=uuid7())
        set_document(group, document, document["displayName"])
        group.save(force_insert=True)
        current.record("directory_group.created", group, after=_facts(group))
        _change_members(current, group, _follow_mapping(current, group), MemberChanges(members))
        return group

    return frequent_account_change(actor, create)


def update_directory_group(
    *, actor: Actor, id: UUID, document: dict[str, Any] | None, members: MemberChanges
) -> DirectoryGroup:
    """Leaves the attributes as they are if `document` is None. Groups here keep their names, which rules use."""
    require_permission(actor, RolePermission.PROVISION)

    def update(current: RowChange) -> DirectoryGroup:
        group = find_entry(DirectoryGroup, id)
        before, attributes = _facts(group), document or group.document
        set_document(group, attributes, attributes["displayName"])
        update_rows(DirectoryGroup, [as_row(group)])
        if _facts(group) != before:
            current.record("directory_group.updated", group, before, _facts(group))
        _change_members(current, group, _follow_mapping(current, group), members)
        return group

    return frequent_account_change(actor, update)


def delete_directory_group(*, actor: Actor, id: UUID) -> None:
    require_permission(actor, RolePermission.PROVISION)

    def delete(current: RowChange) -> None:
        group = find_entry(DirectoryGroup, id)
        _change_members(current, group, list(group.groups.all()), MemberChanges(replaces=True))
        current.record("directory_group.deleted", group, before=_facts(group))
        group.delete()
        # A group with grants stays. Without its `release` grant, for one, any owner could release that skill.
        if (own := group.own_group) and not (
            own.user_set.exists() or own.directory_groups.exists() or holds_any_grant(own)
        ):
            current.record("group.deleted", own, before={"members": [], "grants": []})
            own.delete()

    frequent_account_change(actor, delete)


def _facts(group: DirectoryGroup) -> dict[str, str]:
    return {"id": str(group.id), "displayName": str(group), "externalId": group.external_id}


def _follow_mapping(current: RowChange, group: DirectoryGroup) -> list[Group]:
    """Returns the groups that its members are to be in, and moves its present members if those have changed."""
    # Entra ID names a group by its object id in tokens, and sends that id as externalId.
    names = mapped_groups((str(group), group.external_id))
    old = select_models(Group, _IS_FILLED_BY, [stored_key(group.pk)])
    if not names and group.own_group_id is None:
        group.own_group = get_or_create_group(current, _unused_group_name(str(group)))
        group.save(update_fields=["own_group"])
        new = [group.own_group]
    else:
        new = [each for each in old if each.name in names or each.pk == group.own_group_id]
        new += [get_or_create_group(current, name) for name in sorted(names - {each.name for each in old})]
    if set(new) != set(old):
        group.groups.set(new)
        accounts = list(Account.objects.filter(directory_user__directory_groups=group).only("name", "user_id"))
        for left in set(old) - set(new):
            _take_back(current, left, accounts)
        for joined in set(new) - set(old):
            add_members(current, joined, Source.DIRECTORY, accounts)
    return new


def _unused_group_name(wanted: str) -> str:
    mapped = [ours for _, ours in settings.OIDC.groups] if settings.OIDC else []
    taken = {folded(name) for name in (*Group.objects.values_list("name", flat=True), *mapped)}
    return unused_name(as_name(wanted) or "group", lambda name: folded(name) in taken)


def _change_members(current: RowChange, group: DirectoryGroup, targets: list[Group], changes: MemberChanges) -> None:
    added, removed = changes.added, changes.removed
    if changes.replaces:
        present = set(_Member.objects.filter(directorygroup=group).values_list("directoryuser", flat=True))
        added, removed = added - present, present - added
    joining, leaving = _accounts(added), _accounts(removed)
    if unknown := added - joining.keys():
        problem = msg("The member {id} is no user of the directory.", id=min(unknown))
        raise invalid("members", problem, msg("Send the user first. A group cannot be a member."))
    for ids in in_batches(removed):
        where = f"directorygroup_id = %s AND directoryuser_id IN ({placeholders(ids)})"
        delete_rows_where(_Member, where, list(map(stored_key, [group.pk, *ids])))
    insert_rows(_Member, [{"directorygroup_id": group.pk, "directoryuser_id": pk} for pk in joining if joining[pk]])
    for target in targets:
        _take_back(current, target, list(filter(None, leaving.values())))
        add_members(current, target, Source.DIRECTORY, list(filter(None, joining.values())))


def _accounts(user_ids: Collection[UUID]) -> dict[UUID, Account | None]:
    """Returns the account of each of these users who exists, and None for one who has been deleted."""
    found: dict[UUID, Account | None] = {}
    for ids in in_batches(user_ids):
        users = select_rows(DirectoryUser, ("id", "folded_name", "account_id"), ids)
        rows = select_rows(Account, ("id", "name", "user_id"), [user["account_id"] for user in users])
        accounts = {row["id"]: Account(**row) for row in rows}
        found |= {user["id"]: None if user["folded_name"] is None else accounts[user["account_id"]] for user in users}
    return found


def _take_back(current: RowChange, target: Group, accounts: list[Account]) -> None:
    """Removes the accounts from the group, but not those that another of the directory's groups still puts there."""
    for batch in in_batches(accounts):
        where = f"account_id IN ({placeholders(batch)}) AND {_IS_STILL_GIVEN}"
        rows = select_rows_where(DirectoryUser, ("account_id",), where, [*(each.pk for each in batch), target.pk])
        staying = {row["account_id"] for row in rows}
        remove_members(current, target, Source.DIRECTORY, [each for each in batch if each.pk not in staying])

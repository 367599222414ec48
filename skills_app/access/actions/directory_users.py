"""Actions by which a directory creates, changes and deletes its users. A document is a user's SCIM attributes.

They reach only the accounts of the directory and of the identity provider, and never give a role or rename an account.
"""

from typing import Any
from uuid import UUID

from django.conf import settings

from policies.models import Account, Actor, Consent, DirectoryUser, Source
from policies.roles import RolePermission
from skills_app.access.actions.account_changes import frequent_account_change, require_snapshot
from skills_app.access.actions.accounts import add_person, edit_account, person_name, revoke_keys
from skills_app.access.actions.consents import revoke
from skills_app.access.actions.directory_entries import changed_attributes, conflict, find_entry, set_document
from skills_app.access.actions.end_users import set_user_active
from skills_app.access.actions.grants import remove_grant
from skills_app.access.actions.groups import add_members, remove_members
from skills_app.access.actions.toolsets import remove_toolset_grant
from skills_app.access.directory import (
    MATCH_THE_IDS,
    account_named_like,
    accounts_with,
    full_subject,
    is_provisioned,
    user_id_in,
    user_ids_of,
)
from skills_app.access.user_ids import check_user_id
from skills_app.changes.refusals import stale
from skills_app.changes.transaction import RowChange
from skills_app.infra.ids import uuid7
from skills_app.infra.rows import as_row, insert_rows, update_rows
from skills_app.messages import msg
from skills_app.models.instances import select_models_by_key
from skills_app.rights import grants_to, holds_any_grant, require_permission, toolset_grants

_MAX_USER_IDS = 10


def create_directory_user(*, actor: Actor, document: dict[str, Any]) -> DirectoryUser:
    require_permission(actor, RolePermission.PROVISION)
    check_user_id("id", user_id_in(document))

    def create(current: RowChange) -> DirectoryUser:
        user = DirectoryUser(id=uuid7(), subject=document.get("externalId", ""), is_active=document.get("active", True))
        set_document(user, document, document["userName"])
        if (account := _existing_account(user)) and is_provisioned(account):
            # With a new subject, another person could sign in to the account, and have its groups and grants.
            user.subject, user.user_ids = account.directory_user.subject, account.directory_user.user_ids
            DirectoryUser.objects.filter(account=account).delete()
        _remember_user_id(user)
        user.account = account or _new_account(current, user)
        insert_rows(DirectoryUser, [as_row(user)])
        current.record("directory_user.created", user.account, after=_facts(user))
        if account or not user.is_active:
            _follow_active(current, user)
        return user

    return frequent_account_change(actor, create)


def update_directory_user(*, actor: Actor, id: UUID, document: dict[str, Any], version: str) -> DirectoryUser:
    """Refuses with STALE if the user has changed since `version` was read."""
    require_permission(actor, RolePermission.PROVISION)

    def update(current: RowChange) -> DirectoryUser:
        user = find_entry(DirectoryUser, id)
        if user.version != version:
            raise stale(msg("It has been changed meanwhile."))
        (user.account,) = select_models_by_key(Account, [user.account_id])
        old, before = user.document, _facts(user)
        set_document(user, document, document["userName"])
        user.is_active = document.get("active", user.is_active)
        _remember_user_id(user)
        if not (user.is_active and user.account.is_active):
            _follow_active(current, user)
        # Entra ID renames a user whom it deactivates, and the account must still be found under the old id.
        if user.is_active and _ids(document) != (user.account.user_id, user.subject):
            _follow_ids(current, user)
        update_rows(DirectoryUser, [as_row(user)])
        after = _facts(user) | {"changed": changed_attributes(old, user.document)}
        current.record("directory_user.updated", user.account, before, after)
        return user

    return frequent_account_change(actor, update)


def delete_directory_user(*, actor: Actor, id: UUID) -> None:
    """Deactivates the account. It also loses all that it was given, which would otherwise come back with the user."""
    require_permission(actor, RolePermission.PROVISION)

    def delete(current: RowChange) -> None:
        user = find_entry(DirectoryUser, id)
        current.record("directory_user.deleted", user.account, before=_facts(user))
        for account in _accounts_of(user):
            account.is_deactivated_by_directory |= account.is_active
            edit_account(current, account, active=False, roles=(), user=account.own_user_id)
            _deactivate_end_users(current, account)
            _take_everything(current, account)
        user.directory_groups.clear()
        user.folded_name, user.document, user.is_active = None, {}, False
        user.save()

    frequent_account_change(actor, delete)


def _take_everything(current: RowChange, account: Account) -> None:
    revoke_keys(current, account)
    for given in account.membership_sources.select_related("group"):
        remove_members(current, given.group, Source(given.source), [account])
    for grant in grants_to(account):
        remove_grant(require_snapshot(current), grant)
    for toolset_grant in toolset_grants(holder=account):
        remove_toolset_grant(require_snapshot(current), toolset_grant)
    for consent in Consent.objects.filter(user_id__in=user_ids_of(account), revoked_at=None).select_related("agent"):
        revoke(current, consent, "")


def _remember_user_id(user: DirectoryUser) -> None:
    latest = user_id_in(user.document)
    user.user_ids = [*(each for each in user.user_ids if each != latest), latest][-_MAX_USER_IDS:]


def _ids(document: dict[str, Any]) -> tuple[str, str]:
    return user_id_in(document), document.get("externalId", "")


def _facts(user: DirectoryUser) -> dict[str, Any]:
    return {"id": str(user.id), "userName": str(user), "externalId": user.external_id, "active": user.is_active}


def _existing_account(user: DirectoryUser) -> Account | None:
    """Returns the account that a new user has already, from a sign-in or from before they were deleted."""
    returning, signed_in = [], []
    for account in accounts_with(*_ids(user.document)):
        if is_provisioned(account):
            other = account.directory_user
            # A new externalId shows that a name has gone to another person, who must not get the first one's account.
            is_same = other.external_id == user.external_id or not (other.external_id and user.external_id)
            if other.is_active or (is_same and not other.is_deleted):
                raise _id_taken(account)
            returning += [account] if is_same else []
        elif account.oidc_subject:
            signed_in.append(account)
        else:
            problem = msg(
                "The account {name} is this end user, and the directory may not change an account that an admin made.",
                name=account,
            )
            raise conflict(problem, msg("An admin can give that account another end user."))
    # Of several, the one that the person really uses has their subject, or else is the newest.
    signed_in.sort(key=lambda account: (account.oidc_subject == full_subject(user.subject), account.pk), reverse=True)
    return next(iter(returning + signed_in), None)


def _id_taken(account: Account) -> Exception:
    problem = msg("Another user of the directory has this id, and the account {name}.", name=account)
    return conflict(problem, msg("Change or delete that user first."))


def _new_account(current: RowChange, user: DirectoryUser) -> Account:
    """Refuses to make what is probably a second account for one person, since a deactivation would miss the first."""
    name, user_id = person_name(str(user)), user_id_in(user.document)
    other = account_named_like(name)
    if other and other.oidc_subject and other.is_active and not is_provisioned(other):
        ids = {"name": other, "theirs": other.user_id, "sent": user_id}
        problem = msg("{name} has signed in as the end user {theirs}, but the directory sends the id {sent}.", **ids)
        raise conflict(problem, MATCH_THE_IDS)
    return add_person(current, name, is_name_taken=bool(other), user_id=user_id)


def _accounts_of(user: DirectoryUser) -> list[Account]:
    """Returns the user's account, and any other that they have from the provider, as after their subject changed."""
    ids = {(user.account.own_user_id, user.subject), _ids(user.document)}
    others = {each for pair in ids for each in accounts_with(*pair) if each.oidc_subject and not is_provisioned(each)}
    return [user.account, *others - {user.account}]


def _follow_active(current: RowChange, user: DirectoryUser) -> None:
    if user.account.is_active != user.is_active:
        require_snapshot(current)  # Asking at once saves doing the rest twice.
    for account in _accounts_of(user):
        if account.is_active and not user.is_active:
            account.is_deactivated_by_directory = True
            edit_account(current, account, active=False)
        elif user.is_active and account.is_deactivated_by_directory:
            edit_account(current, account, active=True)
        elif not user.is_active:
            _deactivate_end_users(current, account)


def _deactivate_end_users(current: RowChange, account: Account) -> None:
    """An account that was inactive already may have been given a new id."""
    for user_id in user_ids_of(account):
        set_user_active(current, user_id, active=False)


def _follow_ids(current: RowChange, user: DirectoryUser) -> None:
    """Gives the account the user's new ids, unless it has anything that new ids would hand to another person."""
    account, (user_id, subject) = user.account, _ids(user.document)
    is_used = account.oidc_subject or account.has_usable_password() or account.roles or account.keys.exists()
    if is_used or holds_any_grant(account) or account.membership_sources.filter(source=Source.ADMIN).exists():
        if settings.SCIM_USER_ATTRIBUTE == "externalId" and subject not in ("", user.subject, account.user_id):
            ids = {"name": account, "theirs": account.user_id, "sent": subject}
            problem = msg("{name} is in use as the end user {theirs}, so its externalId cannot become {sent}.", **ids)
            raise conflict(problem, msg("Delete the user and create them again, or have an admin edit the end user."))
        return
    others = [other for other in accounts_with(user_id, subject) if other != account]
    for other in others:
        if other.directory_user.is_active if is_provisioned(other) else not other.oidc_subject:
            raise _id_taken(other)
    user.subject = subject
    if signed_in := [other for other in others if other.is_active and not is_provisioned(other)]:
        _move_to(current, user, signed_in[-1])
    else:
        edit_account(current, account, user=user_id)


def _move_to(current: RowChange, user: DirectoryUser, signed_in: Account) -> None:
    """A corrected id has shown that the person uses another account than the one that was made for them."""
    for given in user.account.membership_sources.filter(source=Source.DIRECTORY).select_related("group"):
        remove_members(current, given.group, Source.DIRECTORY, [user.account])
        add_members(current, given.group, Source.DIRECTORY, [signed_in])
    user.account = signed_in

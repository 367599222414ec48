"""Finds or creates the account of a person who has signed in at the identity provider."""

import logging
from collections.abc import Callable, Collection

from django.conf import settings
from django.contrib.auth.models import Group

from policies.models import SINGLE_SIGN_ON, Account, DirectoryUser, Source
from skills_app.access.accounts import cache_groups, groups_of
from skills_app.access.actions.account_changes import frequent_account_change
from skills_app.access.actions.accounts import add_person, edit_account, person_name, unusable_password
from skills_app.access.actions.groups import add_members, add_new_account, get_or_create_group, remove_members
from skills_app.access.directory import (
    MATCH_THE_IDS,
    any_account_with,
    full_subject,
    is_provisioned,
    mapped_groups,
    named_like,
)
from skills_app.access.user_ids import check_user_id
from skills_app.changes.transaction import RowChange
from skills_app.errors import Code, SkillwardError
from skills_app.infra.rows import Query, Row, placeholders, update_rows
from skills_app.messages import msg, shorten
from skills_app.models.instances import select_models_together
from skills_app.schemas.screening import encodable

logger = logging.getLogger(__name__)

_MAX_GROUPS_SHOWN = 200


def sign_in_sso_account(
    *, subject: str, name: str, user_id: str, groups: Collection[str] | None, start_session: Callable[[Account], None]
) -> Account:
    """Matches by ids only, as anyone may choose a name or an email address.

    `groups` decides the roles and groups that the provider gives. It is None if they were withheld, and both then stay.
    `start_session` runs in the same transaction, since a second one would hold up the calls that wait for SQLite.
    """
    check_user_id("user", user_id)
    shown = [shorten(_storable(group), 300) for group in sorted(groups or ())[:_MAX_GROUPS_SHOWN]]
    account_name, mapped = person_name(name), sorted(mapped_groups(groups or ()))

    def sign_in(current: RowChange) -> Account:
        same_id, same_name, directory_users, stored_groups = select_models_together(
            any_account_with(user_id, subject),
            named_like(Account, account_name),
            named_like(DirectoryUser, _storable(name)),
            Query(Group, f"name IN ({placeholders(mapped) or 'NULL'})", mapped),
        )
        linked = [each for each in same_id if each.oidc_subject == full_subject(subject)]
        held = {each: _read_related_rows(each) for each in linked or same_id}
        account = linked[0] if linked else _provisioned_account(current, same_id, directory_users, subject, user_id)
        if account and not account.is_active:
            raise _deactivated(account)
        roles, given = _roles(account, groups)
        fields: Row = {"oidc_roles": given, "oidc_groups": shown, "oidc_groups_withheld": groups is None}
        if account is None:
            fields |= {"user_id": user_id, "oidc_subject": full_subject(subject)}
            account = add_person(current, account_name, roles, is_name_taken=bool(same_name), **fields)
            for group in _groups_named(current, mapped, stored_groups):
                add_new_account(current, group, Source.PROVIDER, account)
        else:
            if (account.roles, account.user_id) != (roles, user_id):
                edit_account(current, account, roles=roles, user=user_id)
            if any(getattr(account, field) != value for field, value in fields.items()):
                update_rows(Account, [{"id": account.pk, **fields}])
            if groups is not None:
                _follow_groups(current, account, held[account], _groups_named(current, mapped, stored_groups))
        start_session(account)
        return account

    return frequent_account_change(SINGLE_SIGN_ON, sign_in)


def _storable(text: str) -> str:
    return encodable(text).replace("\0", "")


def _read_related_rows(account: Account) -> list[Group]:
    """Caches the account's roles and directory user on it, and returns the groups that the provider has put it in."""
    by_provider = "id IN (SELECT group_id FROM policies_membershipsource WHERE account_id = %s AND source = %s)"
    users, groups, given = select_models_together(
        Query(DirectoryUser, "account_id = %s", [account.pk]),
        groups_of("%s", [account.pk]),
        Query(Group, by_provider, [account.pk, Source.PROVIDER.value]),
    )
    Account.directory_user.related.set_cached_value(account, next(iter(users), None))
    cache_groups(account, groups)
    return given


def _deactivated(account: Account) -> SkillwardError:
    return SkillwardError(Code.FORBIDDEN, msg("{name} is deactivated.", name=account), msg("Ask an admin."))


def _provisioned_account(
    current: RowChange, same_id: list[Account], directory_users: list[DirectoryUser], subject: str, user_id: str
) -> Account | None:
    """Links someone who signs in for the first time to the account that the directory made, and returns it."""
    known = sorted((each for each in same_id if is_provisioned(each) and each.is_person), key=lambda each: each.pk)
    active = [each for each in known if each.is_active]
    if known and not active:
        raise _deactivated(known[0])
    if not known:
        _refuse_lookalike(directory_users, subject, user_id)
    if account := next((each for each in active if not each.oidc_subject), None):
        account.oidc_subject, account.password = full_subject(subject), unusable_password()
        update_rows(Account, [{"id": account.pk, "oidc_subject": account.oidc_subject, "password": account.password}])
        current.record("account.linked", account, after={"subject": subject})
    return account


def _refuse_lookalike(directory_users: list[DirectoryUser], subject: str, user_id: str) -> None:
    """Refuses to make what is probably a second account for one person, since the directory could not deactivate it."""
    for user in directory_users:
        if user.account.oidc_subject:
            return
        logger.warning(
            "The directory knows %r as the end user %r, but they signed in with the subject %r and the user claim %r.",
            *(str(user), user.account.user_id, subject, user_id),
        )
        cause = msg(
            "The directory has a user named {name}, but under another id than the one that you signed in with.",
            name=user,
        )
        raise SkillwardError(Code.FORBIDDEN, cause, MATCH_THE_IDS)


def _roles(account: Account | None, groups: Collection[str] | None) -> tuple[list[str], list[str]]:
    """Returns all the roles that the account has after this sign-in, and those of them that the provider gives."""
    assert settings.OIDC
    held, given = (account.roles, account.oidc_roles) if account else ([], [])
    if groups is None:
        return held, given
    from_admins = set(held) - set(given)
    from_groups = {role for group, role in settings.OIDC.roles if group in groups}
    return sorted(from_admins | from_groups), sorted(from_groups - from_admins)


def _groups_named(current: RowChange, names: list[str], stored: list[Group]) -> list[Group]:
    by_name = {group.name: group for group in stored}
    return [by_name.get(name) or get_or_create_group(current, name) for name in names]


def _follow_groups(current: RowChange, account: Account, held: list[Group], wanted: list[Group]) -> None:
    for group in held:
        if group not in wanted:
            remove_members(current, group, Source.PROVIDER, [account])
    for group in wanted:
        if group not in held:
            add_members(current, group, Source.PROVIDER, [account])

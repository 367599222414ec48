"""Actions that create and change accounts and their API keys."""

import secrets
from collections.abc import Collection
from datetime import datetime
from typing import Any

from django.contrib.auth.hashers import UNUSABLE_PASSWORD_PREFIX, make_password
from django.contrib.auth.models import Group
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError

from policies.keys import KEY_PREFIX_LENGTH, generate_key, hash_key
from policies.models import HOST, Account, Actor, ApiKey, UserSource
from policies.names import NAME, as_name, folded, unused_name
from policies.roles import ROLE_NAMES, Role, RolePermission
from skills_app.access.actions.account_changes import account_change, before_changing, require_snapshot
from skills_app.access.actions.authorizations import disconnect_all_clients
from skills_app.access.actions.end_users import set_user_active
from skills_app.access.actions.unstarted_calls import cancel_unstarted_calls
from skills_app.access.directory import account_named_like, user_ids_of
from skills_app.access.lockouts import end_lockouts
from skills_app.access.user_ids import check_user_id
from skills_app.calls.errors import account_deactivated
from skills_app.calls.snapshot.entries import is_any_in_snapshot
from skills_app.calls.snapshot.people import keys_of_account
from skills_app.changes.lookups import find_account
from skills_app.changes.refusals import invalid, stale
from skills_app.changes.transaction import Change, RowChange, change
from skills_app.infra import clock
from skills_app.messages import msg, shorten
from skills_app.models.instances import insert_models
from skills_app.rights import require_permission

_NEW_PASSWORD = msg("The password was changed.")


def check_name(name: str) -> None:
    if not NAME.fullmatch(name):
        problem = msg("{name!r} cannot be a name.", name=shorten(name, 60))
        raise invalid("name", problem, msg("Use up to 150 letters, digits and . @ + - _, with no spaces."))


def check_new_account_name(name: str) -> None:
    check_name(name)
    if taken := account_named_like(name):
        problem = msg("The account {name} exists.", name=taken)
        raise invalid("name", problem, msg("Choose another name, or edit that account."))


def _check_roles(roles: Collection[str], user_id: str) -> None:
    if not (roles or user_id) or not ROLE_NAMES.issuperset(roles):
        suggestion = msg("Choose from: {roles}. Only an end user's account needs none.", roles=", ".join(Role))
        raise invalid("roles", msg("An account needs known roles."), suggestion)
    if Role.DIRECTORY in roles and len(set(roles)) > 1:
        problem = msg("The role directory cannot be combined with another.")
        raise invalid("roles", problem, msg("Give the directory an account of its own."))
    if Role.AGENT in roles and len(set(roles)) > 1:
        problem = msg("The role agent cannot be combined with another.")
        raise invalid("roles", problem, msg("Give the agent an account of its own."))


def _check_user(account: Account) -> None:
    if account.user_id:
        check_user_id("user", account.user_id)
    is_fixed = account.user_source == UserSource.FIXED
    if is_fixed and not account.user_id:
        raise invalid("user", msg("The user source fixed needs an end user."), msg("Name the one that it acts for."))
    if account.user_id and Role.AGENT in account.roles and not is_fixed:
        problem = msg("An agent has an end user of its own only with the user source fixed.")
        raise invalid("user", problem, msg("Choose fixed, or leave the user empty."))


def checked_password(password: str) -> str:
    try:
        validate_password(password)
    except ValidationError as error:
        raise invalid("password", " ".join(error.messages), msg("Choose another password.")) from None
    return password


def _hash_password(password: str) -> str:
    return make_password(checked_password(password))


def _facts(account: Account) -> dict[str, Any]:
    user = {"user_source": account.user_source, "user": account.user_id}
    return {"roles": account.roles, "active": account.is_active, **user}


def _set_roles(current: RowChange, account: Account, roles: Collection[str]) -> None:
    if set(roles) != set(account.roles):
        require_snapshot(current)
        account.groups.set([*account.groups.exclude(name__in=ROLE_NAMES), *Group.objects.filter(name__in=roles)])
        account.roles = sorted(set(roles))


def _add_account(current: RowChange, account: Account, roles: Collection[str]) -> Account:
    _check_roles(roles, account.user_id)
    account.folded_name, account.roles = folded(account.name), []
    insert_models(Account, [account])
    _set_roles(current, account, roles)
    _check_user(account)
    current.record("account.created", account, after=_facts(account))
    return account


def unusable_password() -> str:
    return UNUSABLE_PASSWORD_PREFIX + secrets.token_hex(20)  # Django's own makes a system call for each letter.


def person_name(text: str) -> str:
    return as_name(text) or "person"


def add_person(
    current: RowChange, name: str, roles: Collection[str] = (), *, is_name_taken: bool, **fields: Any
) -> Account:
    """Creates the account of someone from the identity provider or the directory. A taken name gets a number."""
    name = unused_name(name, account_named_like) if is_name_taken else name
    return _add_account(current, Account(name=name, password=unusable_password(), **fields), roles)


def create_account(
    *,
    actor: Actor,
    name: str,
    roles: Collection[str],
    password: str | None = None,
    user_source: str | None = None,
    user: str | None = None,
) -> Account:
    require_permission(actor, RolePermission.EDIT_ACCOUNTS)
    name = Account.normalize_username(name)
    _check_roles(roles, user or "")
    hashed = make_password(None) if password is None else _hash_password(password)
    with account_change(actor) as current:
        check_new_account_name(name)
        source = user_source or UserSource.HEADER.value
        return _add_account(current, Account(name=name, password=hashed, user_source=source, user_id=user or ""), roles)


def create_first_admin(*, name: str, password: str) -> Account:
    with change(HOST):
        if Account.objects.exists():
            raise stale(msg("An account has been created meanwhile."))
        return create_account(actor=HOST, name=name, roles=[Role.ADMIN], password=password)


def change_own_password(*, actor: Account, password: str) -> None:
    actor.password = _hash_password(password)
    with change(actor) as current:
        actor.save(update_fields=["password"])
        end_lockouts(actor)
        disconnect_all_clients(current, actor, _NEW_PASSWORD)
        current.record("account.updated", actor, after={"password_changed": True})


def update_account(
    *,
    actor: Actor,
    name: str,
    roles: Collection[str] | None = None,
    active: bool | None = None,
    password: str | None = None,
    user_source: str | None = None,
    user: str | None = None,
) -> Account:
    require_permission(actor, RolePermission.EDIT_ACCOUNTS)
    hashed = None if password is None else _hash_password(password)
    with account_change(actor) as current:
        account = find_account(name)
        if hashed and account.oidc_subject:
            problem = msg("{name} signs in at the identity provider.", name=account)
            suggestion = msg("A password would let them in after the provider has shut them out.")
            raise invalid("password", problem, suggestion)
        edit_account(current, account, roles=roles, active=active, hashed=hashed, user_source=user_source, user=user)
        if account.pk == actor.pk and not account.may(RolePermission.EDIT_ACCOUNTS):
            raise invalid("roles", msg("You cannot take away your own admin access."), msg("Ask another admin."))
    return account


def edit_account(
    current: RowChange,
    account: Account,
    *,
    roles: Collection[str] | None = None,
    active: bool | None = None,
    hashed: str | None = None,
    user_source: str | None = None,
    user: str | None = None,
) -> None:
    """Changes what is given, and saves the account. The caller has checked that the actor may."""
    before = _facts(account)
    before_changing(current, [account])
    account.user_source = user_source or account.user_source
    account.user_id = account.user_id if user is None else user
    _check_roles(account.roles if roles is None else roles, account.user_id)
    if roles is not None:
        _set_roles(current, account, roles)
        account.oidc_roles = [role for role in account.oidc_roles if role in roles]
    account.is_active = account.is_active if active is None else active
    account.password = hashed or account.password
    after = _facts(account) | ({"password_changed": True} if hashed else {})
    _check_user(account)
    account.save()
    current.invalidate(*keys_of_account(account))
    if hashed:
        end_lockouts(account)
        disconnect_all_clients(current, account, _NEW_PASSWORD)
    if after != before:
        if is_any_in_snapshot([account.pk]):
            require_snapshot(current)
        current.record("account.updated", account, before, after)
    if account.is_active != before["active"]:
        (_after_activation if account.is_active else _after_deactivation)(require_snapshot(current), account)


def _after_deactivation(current: Change, account: Account) -> None:
    """Ends what the account has open. Every deactivation comes here: an admin's, the directory's and a restore's."""
    account.deactivations += 1  # This ends its sessions.
    account.save(update_fields=["deactivations"])
    _sync_end_users(current, account)
    disconnect_all_clients(current, account, msg("The account was deactivated."))
    if not _is_program(account):  # A call that names no user would otherwise run if the person came back.
        cancel_unstarted_calls("agent", lambda agent_id: agent_id == account.pk, account_deactivated())


def _after_activation(current: Change, account: Account) -> None:
    account.is_deactivated_by_directory = False
    account.save(update_fields=["is_deactivated_by_directory"])
    _sync_end_users(current, account)


def _is_program(account: Account) -> bool:
    return Role.AGENT in account.roles or bool(account.roles and not account.is_staff and not account.user_id)


def _sync_end_users(current: Change, account: Account) -> None:
    """Keeps each of a person's ids as an end user active only while all of that person's accounts are active."""
    for user_id in () if _is_program(account) else dict.fromkeys([account.own_user_id, *user_ids_of(account)]):
        inactive = Account.of_user(user_id).filter(is_active=False)
        set_user_active(current, user_id, active=account.is_active and not inactive.exists())


def issue_key(*, actor: Actor, name: str, label: str = "", expires_at: datetime | None = None) -> tuple[ApiKey, str]:
    """Returns the key's row and its secret. The secret is not stored, so it cannot be shown again."""
    require_permission(actor, RolePermission.EDIT_ACCOUNTS)
    if expires_at and expires_at <= clock.now():
        raise invalid("expires_at", msg("The expiry is in the past."), msg("Choose a later time, or none."))
    secret = generate_key()
    with account_change(actor) as current:
        account = find_account(name)
        if not account.is_active:
            raise invalid("name", msg("{name} is deactivated.", name=name), msg("Activate the account first."))
        before_changing(current, [account])
        key = account.keys.create(
            label=label, prefix=secret[:KEY_PREFIX_LENGTH], hash=hash_key(secret), expires_at=expires_at
        )
        current.record("key.issued", account, after={"prefix": key.prefix, "label": label, "expires_at": expires_at})
    return key, secret


def revoke_key(*, actor: Actor, key: ApiKey) -> None:
    require_permission(actor, RolePermission.EDIT_ACCOUNTS)
    with account_change(actor) as current:
        _revoke(current, key)


def revoke_keys(current: RowChange, account: Account) -> None:
    for key in account.keys.filter(revoked_at=None):
        _revoke(require_snapshot(current), key)


def _revoke(current: Change, key: ApiKey) -> None:
    if ApiKey.objects.filter(pk=key.pk, revoked_at=None).update(revoked_at=clock.now()):
        current.record("key.revoked", key.account, before={"prefix": key.prefix, "label": key.label})

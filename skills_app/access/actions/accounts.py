"""Actions that create and change accounts, their API keys, and groups."""

import re
from collections.abc import Collection
from datetime import datetime
from typing import Any

from django.contrib.auth import SESSION_KEY
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Group
from django.contrib.auth.password_validation import validate_password
from django.contrib.sessions.models import Session
from django.core.exceptions import ValidationError
from django.db.models import QuerySet

from policies.keys import KEY_PREFIX_LENGTH, generate_key, hash_key
from policies.models import HOST, Account, Actor, ApiKey, UserSource
from policies.roles import ROLE_NAMES, Role, RolePermission
from skills_app.access.actions.end_users import check_user_id, set_user_active
from skills_app.access.lockouts import end_lockouts
from skills_app.changes.lookups import find_account
from skills_app.changes.refusals import invalid, stale
from skills_app.changes.transaction import Change, change
from skills_app.infra import clock
from skills_app.messages import msg, shorten
from skills_app.rights import grants_to, require_permission

_NAME = re.compile(r"\w[\w.@+-]{0,149}")


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        problem = msg("{name!r} cannot be a name.", name=shorten(name, 60))
        raise invalid("name", problem, msg("Use up to 150 letters, digits and . @ + - _, with no spaces."))


def same_name_in(rows: QuerySet[Any], name: str) -> str | None:
    """Returns a name among the rows that differs at most in case. SQLite's own comparison knows only ASCII."""
    return next((each for each in rows.values_list("name", flat=True) if each.casefold() == name.casefold()), None)


def check_new_account_name(name: str) -> None:
    _check_name(name)
    if taken := same_name_in(Account.objects.all(), name):
        problem = msg("The account {name} exists.", name=taken)
        raise invalid("name", problem, msg("Choose another name, or edit that account."))


def _check_roles(roles: Collection[str], user_id: str) -> None:
    if not (roles or user_id) or not ROLE_NAMES.issuperset(roles):
        suggestion = msg("Choose from: {roles}. Only an end user's account needs none.", roles=", ".join(Role))
        raise invalid("roles", msg("An account needs known roles."), suggestion)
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
    account.__dict__.pop("roles", None)  # Clears the cached property.
    user = {"user_source": account.user_source, "user": account.user_id}
    return {"roles": account.roles, "active": account.is_active, **user}


def _set_roles(account: Account, roles: Collection[str]) -> None:
    account.groups.set([*account.groups.exclude(name__in=ROLE_NAMES), *Group.objects.filter(name__in=roles)])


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
    with change(actor) as current:
        check_new_account_name(name)
        account = Account.objects.create(
            name=name, password=hashed, user_source=user_source or UserSource.HEADER.value, user_id=user or ""
        )
        _set_roles(account, roles)
        _check_user(account)
        current.record("account.created", account, after=_facts(account))
        current.touch_access()
    return account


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
    with change(actor) as current:
        account = find_account(name)
        if hashed and account.oidc_subject:
            problem = msg("{name} signs in at the identity provider.", name=account)
            suggestion = msg("A password would let them in after the provider has shut them out.")
            raise invalid("password", problem, suggestion)
        before = _facts(account)
        account.user_source = user_source or account.user_source
        account.user_id = account.user_id if user is None else user
        _check_roles(account.roles if roles is None else roles, account.user_id)
        if roles is not None:
            _set_roles(account, roles)
            account.oidc_roles = [role for role in account.oidc_roles if role in roles]
        account.is_active = account.is_active if active is None else active
        account.password = hashed or account.password
        after = _facts(account) | ({"password_changed": True} if hashed else {})
        _check_user(account)
        account.save()
        if hashed:
            end_lockouts(account)
        if account.pk == actor.pk and not account.may(RolePermission.EDIT_ACCOUNTS):
            raise invalid("roles", msg("You cannot take away your own admin access."), msg("Ask another admin."))
        if after != before:
            current.record("account.updated", account, before, after)
        if account.is_active != before["active"]:
            _end_sessions(account)
            _sync_end_user(current, account)
        current.touch_access()
    return account


def _end_sessions(account: Account) -> None:
    """Deletes the sessions, which reactivation would revive. Django has no index by account, so all are read."""
    own = [each.pk for each in Session.objects.iterator() if each.get_decoded().get(SESSION_KEY) == str(account.pk)]
    Session.objects.filter(pk__in=own).delete()


def _sync_end_user(current: Change, account: Account) -> None:
    """Keeps a person's end user active only while all of that person's accounts are active."""
    if account.is_end_user:
        inactive = Account.objects.filter(user_id=account.user_id, is_active=False).exclude(groups__name=Role.AGENT)
        set_user_active(current, account.user_id, active=not inactive.exists())


def issue_key(*, actor: Actor, name: str, label: str = "", expires_at: datetime | None = None) -> tuple[ApiKey, str]:
    """Returns the key's row and its secret. The secret is not stored, so it cannot be shown again."""
    require_permission(actor, RolePermission.EDIT_ACCOUNTS)
    if expires_at and expires_at <= clock.now():
        raise invalid("expires_at", msg("The expiry is in the past."), msg("Choose a later time, or none."))
    secret = generate_key()
    with change(actor) as current:
        account = find_account(name)
        if not account.is_active:
            raise invalid("name", msg("{name} is deactivated.", name=name), msg("Activate the account first."))
        key = account.keys.create(
            label=label, prefix=secret[:KEY_PREFIX_LENGTH], hash=hash_key(secret), expires_at=expires_at
        )
        current.record("key.issued", account, after={"prefix": key.prefix, "label": label, "expires_at": expires_at})
        current.touch_access()
    return key, secret


def revoke_key(*, actor: Actor, key: ApiKey) -> None:
    require_permission(actor, RolePermission.EDIT_ACCOUNTS)
    with change(actor) as current:
        if ApiKey.objects.filter(pk=key.pk, revoked_at=None).update(revoked_at=clock.now()):
            current.record("key.revoked", key.account, before={"prefix": key.prefix, "label": key.label})
            current.touch_access()


def members_of(group: Group) -> list[str]:
    return list(Account.objects.filter(groups=group).values_list("name", flat=True))


def _refuse_role(name: str) -> None:
    if name in ROLE_NAMES:
        raise invalid("name", msg("{name} is a role.", name=name), msg("Set roles on each account instead."))


def save_group(*, actor: Actor, name: str, members: Collection[str], create: bool) -> Group:
    require_permission(actor, RolePermission.EDIT_ACCOUNTS)
    _check_name(name)
    _refuse_role(name)
    with change(actor) as current:
        if create and (taken := same_name_in(Group.objects.all(), name)):
            raise invalid("name", msg("The group {name} exists.", name=taken), msg("Edit it, or choose another name."))
        group, created = Group.objects.get_or_create(name=name)
        before = None if created else {"members": members_of(group)}
        group.user_set.set([find_account(member) for member in members])
        current.record("group.created" if created else "group.updated", group, before, {"members": members_of(group)})
        current.touch_access()
    return group


def delete_group(*, actor: Actor, group: Group) -> None:
    require_permission(actor, RolePermission.EDIT_ACCOUNTS)
    _refuse_role(group.name)
    with change(actor) as current:
        grants = [{"skill": grant.skill.name, "right": grant.right} for grant in grants_to(group)]
        current.record("group.deleted", group, before={"members": members_of(group), "grants": grants})
        group.delete()
        current.touch_access()

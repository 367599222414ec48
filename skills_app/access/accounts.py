"""Finds the account behind a session or an API key, with its groups, in one statement."""

from collections.abc import Sequence
from typing import Any

from django.contrib.auth.models import Group
from django.db import connection

from policies.keys import hash_key
from policies.models import Account
from policies.roles import ROLE_NAMES
from skills_app.infra import clock
from skills_app.infra.rows import Query
from skills_app.models.instances import select_models_together

_OWNER_OF_KEY = """(
SELECT account_id FROM policies_apikey
WHERE hash = %s AND revoked_at IS NULL AND (expires_at IS NULL OR expires_at > %s)
)"""


def active_account(pk: int) -> Account | None:
    return _active_account("%s", [pk])


def active_account_of_key(key: str) -> Account | None:
    return _active_account(_OWNER_OF_KEY, [hash_key(key), connection.ops.adapt_datetimefield_value(clock.now())])


def _active_account(its_id: str, values: Sequence[Any]) -> Account | None:
    accounts, groups = select_models_together(
        Query(Account, f"id = {its_id} AND is_active", values), groups_of(its_id, values)
    )
    for account in accounts:
        cache_groups(account, groups)
        return account
    return None


def groups_of(account_id_sql: str, values: Sequence[Any]) -> Query:
    where = f"id IN (SELECT group_id FROM policies_account_groups WHERE account_id = {account_id_sql})"
    return Query(Group, where, values)


def cache_groups(account: Account, groups: Sequence[Group]) -> None:
    """Fills the account's cached properties, each of which would otherwise make a query of its own."""
    account.roles = sorted(group.name for group in groups if group.name in ROLE_NAMES)
    account.group_ids = [group.pk for group in groups]

"""Reads the SQLite database that a restore replaces, and copies the calls that must survive into the restored one.

In the SQL, `main` is the restored database. Models are not used, as `replaced` may have another release's tables.
"""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

from django.db import connection

from skills_app.infra.encryption import sign

# A call is copied if it is unfinished in the backup and has ended since, or was a sent write, or was denied approval.
# Its agent must be the same account in both databases. Its ended steps are copied too, or they would seem not to have
# run. A call that had already ended in the backup is never copied, nor is one that the backup has archived.
_CHOOSE_CALLS = """
CREATE TEMP TABLE carried AS WITH RECURSIVE chosen(id) AS (
  SELECT old.id FROM replaced.skills_app_call old
  JOIN main.policies_account agent ON agent.id = old.agent_id AND agent.name = old.agent_name
  WHERE old.sent_at IS NOT NULL AND (old.ran OR old.ended_at IS NULL) OR old.error_code = 'APPROVAL_DENIED'
  OR old.ended_at IS NOT NULL AND old.id IN (SELECT id FROM main.skills_app_call WHERE ended_at IS NULL)
  UNION SELECT step.id FROM replaced.skills_app_call step JOIN chosen ON step.parent_id = chosen.id
  WHERE step.ended_at IS NOT NULL
) SELECT id FROM chosen WHERE id NOT IN (SELECT id FROM main.skills_app_call WHERE ended_at IS NOT NULL)
AND id NOT IN (
  SELECT id FROM replaced.skills_app_call WHERE ended_at <= (SELECT max(last_ended_at) FROM main.skills_app_archivefile)
  AND id NOT IN (SELECT id FROM main.skills_app_call)
)
"""
_ACCOUNTS = """
SELECT account.name, json_group_array(team.name), user_source, user_id FROM replaced.policies_account account
LEFT JOIN replaced.policies_account_groups member ON member.account_id = account.id
LEFT JOIN replaced.auth_group team ON team.id = member.group_id GROUP BY account.id
"""
_TOKEN_COLUMNS = (
    "encrypted_tokens, generation, scopes, issued_at, expires_at, can_refresh, is_refused, connected_at, connected_by"
)
_LATER_TOKENS = """
FROM replaced.policies_connection later WHERE (later.id, later.user_id) = (own.id, own.user_id)
AND later.provider_id = own.provider_id AND later.generation > own.generation
"""
_CARRIED = "IN (SELECT id FROM carried)"


class LatestAccount(NamedTuple):
    # Roles are groups, so this includes the account's roles.
    groups: set[str]
    user_source: str
    user_id: str


@dataclass(frozen=True)
class Withdrawals:
    """What was revoked, erased, deactivated or switched off after the backup was made."""

    key_hashes: list[str]
    consent_ids: list[str]
    # Pairs of an end user and a provider's name.
    removed_connections: list[tuple[str, str]]
    deleted_providers: list[str]
    erased_users: list[str]
    inactive_users: list[str]
    inactive_accounts: list[str]
    skills_off: list[str]
    inactive_versions: list[str]
    # Pairs of a skill's name and a grant, in the form that the audit log uses.
    removed_grants: list[tuple[str, dict[str, str]]]
    # The same for toolsets. Deleting a toolset revokes each of its grants.
    revoked_toolsets: list[tuple[str, dict[str, str]]]
    # The latest facts of each toolset that was changed, by name, in the form that the audit log uses.
    toolsets: dict[str, dict[str, Any]]
    # The name of each client that was blocked, with the facts that the audit log has of it.
    blocked_clients: list[tuple[str, dict[str, Any]]]
    # The latest state of each account, by name. Empty if no account or group has changed since the backup.
    accounts: dict[str, LatestAccount]


def _rows(statement: str, *values: Any) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else []


def _column(statement: str, *values: Any) -> list[Any]:
    return [row[0] for row in _rows(statement, *values)]


@contextlib.contextmanager
def attached(database: Path) -> Iterator[None]:
    _rows("ATTACH DATABASE %s AS replaced", str(database))
    try:
        yield
    finally:
        _rows("DETACH DATABASE replaced")


def is_the_same_installation() -> bool:
    first = "SELECT at, action, target FROM {}.policies_auditevent ORDER BY id LIMIT 1"
    return _rows(first.format("main")) == _rows(first.format("replaced"))


def read_withdrawals(since: str) -> Withdrawals:
    """Reads the audit log after `since`. Anything undone later, such as a skill switched on again, is left out."""
    events = _rows(
        'SELECT action, target, "before", "after" FROM replaced.policies_auditevent WHERE at > %s ORDER BY id', since
    )
    kinds = ("erased", "user", "account", "skill", "version", "grant", "connection", "provider", "toolset")
    state: dict[str, dict[Any, bool]] = {kind: {} for kind in kinds}
    for action, target, *texts in events:
        before, after = (json.loads(text or "{}") or {} for text in texts)
        kind = action.partition(".")[0]
        if action == "end_user.erased":
            state["erased"][target] = True
        elif kind in ("end_user", "account") and "active" in after:
            state[kind.removeprefix("end_")][target] = not after["active"]
        elif kind == "skill" and "enabled" in after:
            state[kind][target] = not after["enabled"]
        elif kind == "version" and "status" in after:
            state[kind][target] = after["status"] == "inactive"
        elif kind == "grant":
            state[kind][target, tuple(sorted((before or after).items()))] = action == "grant.removed"
        elif action in ("toolset.granted", "toolset.revoked"):
            state[kind][target, tuple((before or after).items())] = action == "toolset.revoked"
        elif action == "connection.removed":
            # This holds even if the user connected again later, since the backup has the tokens that were removed.
            state[kind][target, before["provider"]] = True
        elif action in ("provider.created", "provider.deleted"):
            state[kind][target] = action == "provider.deleted"
    erased, users, accounts, skills, versions, grants, connections, providers, toolsets = (
        [target for target, is_withdrawn in each.items() if is_withdrawn] for each in state.values()
    )
    keys = _column("SELECT hash FROM replaced.policies_apikey WHERE revoked_at IS NOT NULL")
    consents = _column("SELECT id FROM replaced.policies_consent WHERE revoked_at IS NOT NULL")
    has_changed = any(action.startswith(("account.", "group.")) for action, *_ in events)
    latest = {
        name: LatestAccount(set(json.loads(groups)) - {None}, *user)
        for name, groups, *user in (_rows(_ACCOUNTS) if has_changed else ())
    }
    decisions = ("client.approved", "client.blocked", "client.unblocked")
    clients = [(target, json.loads(after)) for action, target, _, after in events if action in decisions]
    blocked = [each for each in {each[1]["id"]: each for each in clients}.values() if each[1]["state"] == "blocked"]
    removed, revoked = ([(name, dict(grant)) for name, grant in each] for each in (grants, toolsets))
    saves = ("toolset.created", "toolset.updated")
    saved_toolsets = {target: json.loads(after) for action, target, _, after in events if action in saves}
    return Withdrawals(
        keys,
        consents,
        connections,
        providers,
        erased,
        users,
        accounts,
        skills,
        versions,
        removed,
        revoked,
        saved_toolsets,
        blocked,
        latest,
    )


def copy_writes() -> int:
    """Copies the chosen calls, with idempotency keys and spending, so that no write is sent twice. Returns how many.

    Their `sequence` is cleared, so that they are added to the restored database's audit chain.
    """
    _rows(_CHOOSE_CALLS)
    _rows(f"DELETE FROM main.skills_app_callpayload WHERE call_id {_CARRIED}")
    # A settlement's audit event is not copied, so a settled call has to be settled again.
    _copy("skills_app_call", f"id {_CARRIED}", sequence="NULL", settlement="''", rules_revision="-1")
    own_user = "(SELECT user_id FROM replaced.skills_app_call WHERE id = call_id)"
    _copy("skills_app_idempotencykey", f"call_id {_CARRIED}", id="NULL", user_id=own_user)
    if _has_the_same_key():
        # An older release has no such column, so any outcome with a mask is assumed to differ from the caller's reply.
        has_column = "masks_more" in _columns("replaced", "skills_app_callpayload")
        masks_more = "masks_more" if has_column else "instr(outcome, '[REDACTED]') > 0"
        _copy("skills_app_callpayload", f"call_id {_CARRIED}", masks_more=masks_more)
    _copy("skills_app_spending", "true")
    call_ids = _column("SELECT id FROM carried")
    with connection.cursor() as cursor:
        marks = [(sign("mark", UUID(call_id)), call_id) for call_id in call_ids]
        cursor.executemany("UPDATE main.skills_app_call SET mark = %s WHERE id = %s", marks)
    return len(call_ids)


def copy_refreshed_tokens() -> None:
    """Gives each connection its latest tokens, as the provider may accept no earlier ones."""
    if _has_the_same_key() and _columns("replaced", "policies_connection"):
        change = f"SET ({_TOKEN_COLUMNS}) = (SELECT {_TOKEN_COLUMNS} {_LATER_TOKENS})"
        _rows(f"UPDATE main.policies_connection AS own {change} WHERE EXISTS (SELECT 1 {_LATER_TOKENS})")
        _copy("policies_revocation", "true", id="NULL")


def _has_the_same_key() -> bool:
    fingerprint = "SELECT key_fingerprint FROM {}.skills_app_installation"
    return _rows(fingerprint.format("main")) == _rows(fingerprint.format("replaced"))


def _columns(schema: str, table: str) -> list[str]:
    return _column("SELECT name FROM pragma_table_info(%s, %s)", table, schema)


def _copy(table: str, condition: str, **overrides: str) -> None:
    """Copies the matching rows' columns that both databases have. `overrides` gives SQL expressions for columns."""
    shared = set(_columns("main", table)).intersection(_columns("replaced", table))
    values = {name: f'"{name}"' for name in shared} | overrides
    names, given = ", ".join(f'"{name}"' for name in values), ", ".join(values.values())
    _rows(f"INSERT OR REPLACE INTO main.{table} ({names}) SELECT {given} FROM replaced.{table} WHERE {condition}")

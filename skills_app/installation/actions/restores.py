"""Makes a restored database safe to use, and reports what was lost since the backup."""

import sqlite3
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from django.db import DatabaseError, connection
from django.db.models import Max

from policies.models import HOST, Account, ApiKey, AuditEvent, Authorization, ClientState, Consent, Provider, UserSource
from policies.roles import ROLE_NAMES
from skills_app.access.actions.accounts import revoke_key, update_account
from skills_app.access.actions.authorizations import revoke_authorizations
from skills_app.access.actions.clients import client_for, decide_client
from skills_app.access.actions.connections import remove_connection
from skills_app.access.actions.consents import revoke
from skills_app.access.actions.end_users import erase_rows, set_user_active
from skills_app.access.actions.grants import revoke_right
from skills_app.access.actions.groups import leave_group
from skills_app.access.actions.providers import delete_provider
from skills_app.access.actions.toolsets import remove_toolset_grant, save_toolset
from skills_app.access.client_metadata import ClientMetadata
from skills_app.access.connections import connections_of
from skills_app.alerts.raising import ADMIN_PATH, raise_alert
from skills_app.calls.workers.sweeper import mark_restored_writes_sent
from skills_app.changes.transaction import Change, change
from skills_app.infra import clock
from skills_app.installation import replaced_database
from skills_app.messages import joined, msg
from skills_app.models import AlertKind, Call, Skill, Status, Toolset, Version
from skills_app.releases.actions.statuses import set_enabled
from skills_app.releases.actions.transitions import move
from skills_app.rights import grants_on, toolset_grants

_REASON = msg("It is carried over from the data that a restore replaced.")


@dataclass(frozen=True)
class Restore:
    # A message that says since when data is lost, and what was carried over.
    summary: str
    writes_in_doubt: int
    has_erased: bool


def record_restore(earlier: Path | None, *, resume: bool = False) -> Restore:
    """Audits a restore and raises its alert. `earlier` is the replaced SQLite database to carry changes over from.

    `resume` is the operator's word that nothing has run since the backup, so its unfinished writes may go on.
    """
    last_event = AuditEvent.objects.aggregate(at=Max("at"))["at"] or clock.now()
    since = max(last_event, Call.objects.values_list("created_at", flat=True).first() or last_event)
    carried = _carry_over(earlier, last_event) if earlier else None
    title = msg("A backup was restored. Whatever came after {time} is forgotten.", time=_format_time(since))
    if resume:
        detail = msg("The operator stated that the server had stopped before the backup, so unfinished calls go on.")
    elif carried is None:
        detail = msg(
            "Nothing could be carried over: revoke, switch off and erase again whatever was since, "
            "and do not let agents retry writes from that time."
        )
    else:
        detail = msg(
            "Revocations, erasures, deactivations, kill switches, rollbacks and sent writes were carried over. "
            "Check rules, toolsets, breakers, destinations and their secrets, providers and the env file."
        )
    with change(HOST) as current:
        in_doubt = 0 if resume else mark_restored_writes_sent()
        # A restore would bring back tokens that were revoked or spent since, so everyone signs in again.
        revoke_authorizations(current, Authorization.objects.none() if resume else Authorization.objects.all())
        facts = {"forgotten_since": since, "carried_over": carried, "writes_in_doubt": in_doubt}
        current.record("installation.restored", "installation", after=facts, reason=joined((title, detail)))
        raise_alert(AlertKind.RESTORE, title, detail, f"{ADMIN_PATH}policies/auditevent/")
    return Restore(joined((title, detail)), in_doubt, bool(carried and carried.get("end_user.erased")))


def _format_time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _carry_over(earlier: Path, since: datetime) -> dict[str, int] | None:
    """Returns counts of what was carried over, or None if that database is another installation's or is damaged."""
    try:
        with replaced_database.attached(earlier), change(HOST) as current:
            if not replaced_database.is_the_same_installation():
                return None
            first, writes = AuditEvent.objects.aggregate(last=Max("pk"))["last"], replaced_database.copy_writes()
            # This comes first, or an erasure could cancel an unfinished write and so record it as never sent.
            mark_restored_writes_sent()
            replaced_database.copy_refreshed_tokens()
            _withdraw(current, replaced_database.read_withdrawals(str(connection.ops.adapt_datetimefield_value(since))))
            actions = Counter(AuditEvent.objects.filter(pk__gt=first).values_list("action", flat=True))
            return {**actions, "calls": writes}
    except (DatabaseError, sqlite3.Error):
        return None


def _withdraw(current: Change, withdrawals: replaced_database.Withdrawals) -> None:
    """Repeats the withdrawals through the usual actions, so that each leaves an audit event."""
    for key in ApiKey.objects.in_bulk(withdrawals.key_hashes, field_name="hash").values():
        revoke_key(actor=HOST, key=key)
    for consent in Consent.objects.in_bulk(withdrawals.consent_ids).values():
        revoke(current, consent, _REASON)
    for user_id, provider in withdrawals.removed_connections:
        if connections_of(user_id).filter(provider__name=provider).exists():
            remove_connection(actor=HOST, user_id=user_id, provider=provider, reason=_REASON)
    for name in Provider.objects.in_bulk(withdrawals.deleted_providers, field_name="name"):
        delete_provider(actor=HOST, name=name)
    for name, facts in withdrawals.blocked_clients:
        client = client_for(ClientMetadata(name, facts["redirect_uris"], document_url=facts["document_url"]))
        decide_client(actor=HOST, client_id=client.pk, state=ClientState.BLOCKED, reason=_REASON)
    for user_id in withdrawals.erased_users:
        erase_rows(current, user_id, _REASON)
    for name, account in Account.objects.in_bulk(withdrawals.accounts, field_name="name").items():
        _restrict(account, withdrawals.accounts[name])
    for name in Account.objects.in_bulk(withdrawals.inactive_accounts, field_name="name"):
        update_account(actor=HOST, name=name, active=False)
    for user_id in withdrawals.inactive_users:
        set_user_active(current, user_id, active=False, directly=True)
    for name in Skill.objects.in_bulk(withdrawals.skills_off, field_name="name"):
        set_enabled(actor=HOST, name=name, enabled=False, reason=_REASON)
    for version in Version.objects.exclude(status__in=(Status.DEV, Status.INACTIVE)).select_related("skill"):
        if str(version) in withdrawals.inactive_versions:
            move(current, version, Status.INACTIVE, _REASON, "version.moved")
    skills = Skill.objects.in_bulk({name for name, _ in withdrawals.removed_grants}, field_name="name")
    for grant in grants_on(*skills.values()):
        if (grant.skill.name, grant.as_dict()) in withdrawals.removed_grants:
            revoke_right(actor=HOST, skill=grant.skill, holder=grant.holder, right=grant.right)
    for held in toolset_grants():
        if (held.toolset.name, held.as_dict()) in withdrawals.revoked_toolsets:
            remove_toolset_grant(current, held, _REASON)
    for name, toolset in Toolset.objects.in_bulk(withdrawals.toolsets, field_name="name").items():
        _narrow(toolset, withdrawals.toolsets[name])


def _narrow(toolset: Toolset, latest: dict[str, Any]) -> None:
    """Removes the skills and tags that it lost after the backup, since that took them from everyone who holds it."""
    save_toolset(
        actor=HOST,
        name=toolset.name,
        reason=_REASON,
        skills=set(toolset.skill_names).intersection(latest["skills"]),
        tags=set(toolset.tags).intersection(latest["tags"]),
        read_only=toolset.read_only or latest["read_only"],
    )


def _restrict(account: Account, latest: replaced_database.LatestAccount) -> None:
    """Removes the account from the groups that it left after the backup.

    If it also lost a role, or was restricted in which users it may name, it gets its latest roles and user settings.
    """
    for group in account.groups.exclude(name__in={*ROLE_NAMES, *latest.groups}):
        leave_group(actor=HOST, group=group, account=account)
    has_other_user = (latest.user_source, latest.user_id) != (account.user_source, account.user_id)
    if not latest.groups.issuperset(account.roles) or (has_other_user and latest.user_source != UserSource.HEADER):
        roles = latest.groups & ROLE_NAMES
        update_account(actor=HOST, name=account.name, roles=roles, user_source=latest.user_source, user=latest.user_id)

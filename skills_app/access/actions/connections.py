"""Stores and removes users' connections."""

from collections.abc import Collection, Iterable
from typing import Any

from django.db.models import Value
from django.db.models.functions import Lower

from policies.models import Account, Actor, Connection, EndUser, Provider, ProviderKind
from policies.roles import RolePermission
from skills_app.access.connections import connections_of, find_provider
from skills_app.access.user_ids import check_user_id
from skills_app.calls.connections.provider_requests import GrantRefusedError, exchange_code
from skills_app.calls.connections.revocations import queue_revocations
from skills_app.calls.runtime import current_runtime, current_snapshot
from skills_app.calls.snapshot.connections import key_of_connection, token_columns
from skills_app.changes.invalidations import EVERY_ROW
from skills_app.changes.locks import AdvisoryLock
from skills_app.changes.refusals import invalid
from skills_app.changes.transaction import RowChange, row_change
from skills_app.errors import Code, SkillwardError
from skills_app.formats.oauth import MAX_TOKEN_LENGTH, SCOPE, GrantedTokens, is_token
from skills_app.infra import clock
from skills_app.messages import msg, shorten
from skills_app.rights import require_permission


def _lock_connections(*, shared: bool = False) -> None:
    """Keeps a connection from being stored just as its user is deactivated or erased, or its provider is deleted."""
    AdvisoryLock.CONNECTIONS.take(shared=shared)


def checked_scopes(scopes: Collection[str]) -> list[str]:
    for scope in scopes:
        if not SCOPE.fullmatch(scope):
            problem = msg("{name!r} is not one scope.", name=shorten(scope, 100))
            raise invalid("scopes", problem, msg("List each scope by itself."))
    return list(dict.fromkeys(scopes))


def _facts(connection: Connection) -> dict[str, Any]:
    return {"provider": connection.provider.name, "scopes": connection.scopes}


def _deactivated() -> SkillwardError:
    cause = msg("The end user has been deactivated.")
    return SkillwardError(Code.USER_INACTIVE, cause, msg("Nothing can be connected until an admin activates them."))


def _check_tokens(provider: Provider, tokens: GrantedTokens) -> None:
    # The errors do not quote the text, which is a secret.
    for field, token in (("access_token", tokens.access_token), ("refresh_token", tokens.refresh_token or "none")):
        if not is_token(token):
            fix = msg("Paste it alone: one line of at most {most:,} ASCII characters.", most=MAX_TOKEN_LENGTH)
            raise invalid(field, msg("That cannot be a token or a key."), fix)
    if tokens.refresh_token and provider.kind == ProviderKind.KEY:
        raise invalid("refresh_token", msg("A provider of personal keys has no use for that."), msg("Leave it out."))


def save_connection(*, actor: Account, user_id: str, provider: str, tokens: GrantedTokens) -> tuple[Connection, bool]:
    """Stores a user's tokens in place of any earlier ones, and says if the connection is new.

    The earlier ones are not revoked, since many providers would revoke the new ones with them.
    """
    if not actor.is_user(user_id):
        require_permission(actor, RolePermission.RECORD_CONNECTIONS)
    check_user_id("id", user_id)
    with row_change(actor) as current:
        _lock_connections(shared=True)
        found, now = find_provider(provider), clock.now()
        _check_tokens(found, tokens)
        if EndUser.deactivated(user_id).exists():
            raise _deactivated()
        scopes = checked_scopes(found.scopes if tokens.scopes is None else tokens.scopes)
        columns = token_columns(tokens, now) | {"scopes": scopes, "connected_by": actor.name, "connected_at": now}
        stored, is_new = Connection.objects.select_for_update().get_or_create(columns, provider=found, user_id=user_id)
        if not is_new:
            vars(stored).update(columns, generation=stored.generation + 1)
            stored.save()
        stored.provider = found
        current.record("connection.saved", user_id, after=_facts(stored))
        current.invalidate(key_of_connection(found.pk, user_id))
    return stored, is_new


def connect_with_code(
    *, actor: Account, provider: Provider, callback: str, code: str, verifier: str, scopes: list[str]
) -> Connection:
    """Exchanges the code that the provider gave the actor. `scopes` are those that were asked for."""
    if current_snapshot().is_deactivated(actor.own_user_id):
        raise _deactivated()
    runtime = current_runtime()
    try:
        tokens = runtime.submit(exchange_code(runtime, provider.as_entry(), callback, code, verifier)).result()
    except GrantRefusedError as refusal:
        cause = msg("{provider} refused the sign-in, with {code}.", provider=provider.name, code=str(refusal))
        raise SkillwardError(Code.FORBIDDEN, cause, msg("Press Connect to try again.")) from None
    except SkillwardError as error:
        error.suggestion = msg("Press Connect to try again.") if error.retryable else error.suggestion
        raise
    tokens = tokens._replace(scopes=tokens.scopes or scopes)
    return save_connection(actor=actor, user_id=actor.own_user_id, provider=provider.name, tokens=tokens)[0]


def remove_connection(*, actor: Actor, user_id: str, provider: str, reason: str = "") -> None:
    """Does nothing if the user has no connection there, so that a repeated request succeeds."""
    if not (isinstance(actor, Account) and actor.is_user(user_id)):
        require_permission(actor, RolePermission.REMOVE_CONNECTIONS)
    check_user_id("id", user_id)
    with row_change(actor) as current:
        found = find_provider(provider)
        _remove(current, connections_of(user_id).filter(provider=found).select_for_update(of=["self"]), reason)
        # This is done even if it was gone already, as the first removal may not have reached every process yet.
        current.invalidate(key_of_connection(found.pk, user_id))


def remove_all_connections(current: RowChange, user_id: str, reason: str, *, ignores_case: bool = False) -> None:
    _lock_connections()
    rows = connections_of(user_id)
    if ignores_case:
        rows = Connection.objects.alias(lower=Lower("user_id")).filter(lower=Lower(Value(user_id)))
    _remove(current, rows.select_related("provider").select_for_update(of=["self"]), reason)


def disconnect_everyone(current: RowChange, provider: Provider) -> None:
    """Removes all of a provider's connections, with one audit event."""
    _lock_connections()
    locked = provider.connections.select_for_update().values_list("encrypted_tokens", flat=True)
    queue_revocations(provider.as_entry(), locked)
    if removed := provider.connections.all().delete()[0]:
        current.record("provider.disconnected", provider, before={"connections": removed})
        current.invalidate(EVERY_ROW)


def _remove(current: RowChange, locked: Iterable[Connection], reason: str) -> None:
    """The rows must be locked, or a refresh could store tokens that would then never be revoked."""
    for connection in locked:
        queue_revocations(connection.provider.as_entry(), [connection.encrypted_tokens])
        current.record("connection.removed", connection.user_id, before=_facts(connection), reason=reason)
        current.invalidate(key_of_connection(connection.provider_id, connection.user_id))
        connection.delete()

"""Refreshes a connection's token, once for any number of calls in any number of processes.

Many providers accept a refresh token only once, and some end the whole connection if they see one twice. So the calls
in one process share a task, and the processes share a lease in the connection's row.
"""

import asyncio
import contextlib
from datetime import datetime, timedelta
from functools import partial
from typing import Any
from uuid import uuid4

from django.conf import settings
from django.db.models import F, Q, QuerySet

from policies.models import PROVIDER, Connection
from policies.providers import ProviderEntry
from skills_app.calls.connections.provider_requests import GrantRefusedError, provider_unavailable, refresh_tokens
from skills_app.calls.connections.revocations import queue_revocations
from skills_app.calls.errors import with_retry
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.connections import ConnectionEntry, key_of_connection, token_columns
from skills_app.changes.transaction import row_change
from skills_app.errors import SkillwardError
from skills_app.formats.oauth import GrantedTokens
from skills_app.infra.clock import now
from skills_app.infra.database import writers_turn
from skills_app.messages import msg

_POLL_SECONDS = 0.05
# A call waits for this much longer than a lease lasts, so that it outlives the lease of a worker that has died.
_EXTRA_WAIT_SECONDS = 5


async def refreshed(
    runtime: Runtime, provider: ProviderEntry, user_id: str, seen: ConnectionEntry
) -> ConnectionEntry | None:
    """Returns the connection after its refresh, or None if it has been removed. Raises if the provider is away."""
    if (task := runtime.refreshes.get(key := (seen.id, seen.generation))) is None:
        task = runtime.refreshes[key] = asyncio.create_task(_Refresh(runtime, provider, user_id, seen).run())
        task.add_done_callback(lambda _: runtime.refreshes.pop(key))
    # The task goes on if this call ends first, since the provider's new refresh token would otherwise be lost.
    await asyncio.wait([task], timeout=settings.LEASE_SECONDS + _EXTRA_WAIT_SECONDS)
    if not task.done():
        raise provider_unavailable(msg("it has not answered in time"))
    if isinstance(result := task.result(), SkillwardError):
        raise SkillwardError.from_body(result.as_body())  # Each call gets its own copy, as a workflow adds to it.
    return result


class _Refresh:
    def __init__(self, runtime: Runtime, provider: ProviderEntry, user_id: str, seen: ConnectionEntry) -> None:
        self._runtime, self._provider, self._user_id, self._seen = runtime, provider, user_id, seen
        self._lease_id, self._began = uuid4(), now()

    async def run(self) -> ConnectionEntry | SkillwardError | None:
        while (row := await self._in_database(self._take_lease)) and self._is_unchanged(row):
            if row.lease_id == self._lease_id:
                return await self._with_lease()
            if row.refresh_failed_at and row.refresh_failed_at >= self._began:
                return provider_unavailable(msg("a refresh has just failed"))
            await asyncio.sleep(_POLL_SECONDS)
        return ConnectionEntry.of(vars(row)) if row else None

    async def _in_database(self, function: Any, *arguments: Any) -> Any:
        return await with_retry(partial(self._runtime.database.run, function, *arguments))

    def _is_unchanged(self, row: Connection) -> bool:
        return row.generation == self._seen.generation and not row.is_refused

    def _unchanged_row(self) -> QuerySet[Connection]:
        return Connection.objects.filter(pk=self._seen.id, generation=self._seen.generation)

    def _read(self) -> Connection | None:
        return Connection.objects.filter(pk=self._seen.id).first()

    def _take_lease(self) -> Connection | None:
        """Takes the lease if it is free, and returns the row."""
        is_free = Q(lease_until=None) | Q(lease_until__lt=now())
        free = self._unchanged_row().filter(is_free, is_refused=False).exclude(refresh_failed_at__gte=self._began)
        if free.exists():
            with writers_turn():
                free.update(lease_id=self._lease_id, lease_until=_lease_end())
        return self._read()

    def _update_if_held(self, changes: dict[str, Any]) -> bool:
        with writers_turn():
            return bool(self._unchanged_row().filter(lease_id=self._lease_id).update(**changes))

    async def _renew_lease(self) -> None:
        while True:
            await asyncio.sleep(settings.LEASE_SECONDS / 3)
            await self._in_database(lambda: self._update_if_held({"lease_until": _lease_end()}))

    async def _with_lease(self) -> ConnectionEntry | SkillwardError | None:
        renewing = asyncio.create_task(self._renew_lease())
        try:
            try:
                tokens = await with_retry(
                    partial(refresh_tokens, self._runtime, self._provider, self._seen.refresh_token)
                )
            except GrantRefusedError as refusal:
                await self._in_database(self._store_refusal, str(refusal))
            except SkillwardError as error:
                failed = {"lease_id": None, "lease_until": None, "refresh_failed_at": now()}
                await self._in_database(self._update_if_held, failed)
                return error
            else:
                await self._in_database(self._store_tokens, tokens)
        finally:
            renewing.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await renewing
        return ConnectionEntry.of(vars(row)) if (row := await self._in_database(self._read)) else None

    def _store_tokens(self, tokens: GrantedTokens) -> None:
        """Stores them even if the lease has been lost, since they may be the only ones that the provider accepts."""
        columns = token_columns(tokens._replace(refresh_token=tokens.refresh_token or self._seen.refresh_token), now())
        scopes = {"scopes": tokens.scopes} if tokens.scopes else {}
        with row_change(PROVIDER) as current:
            if (
                not self._unchanged_row().update(generation=F("generation") + 1, **columns, **scopes)
                and not self._read()
            ):
                queue_revocations(self._provider, [columns["encrypted_tokens"]])
            current.invalidate(key_of_connection(self._provider.id, self._user_id))

    def _store_refusal(self, code: str) -> None:
        with row_change(PROVIDER) as current:
            if self._update_if_held({"is_refused": True, "lease_id": None, "lease_until": None}):
                facts = {"provider": self._provider.name, "error": code}
                current.record("connection.refused", self._user_id, after=facts)
            current.invalidate(key_of_connection(self._provider.id, self._user_id))


def _lease_end() -> datetime:
    return now() + timedelta(seconds=settings.LEASE_SECONDS)

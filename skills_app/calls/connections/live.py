"""A user's connection while a call uses it."""

from collections.abc import Sequence

from policies.providers import ProviderEntry
from skills_app.calls.connections.links import connection_required
from skills_app.calls.connections.refreshing import refreshed
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.connections import CONNECTIONS, ConnectionEntry, provider_and_user
from skills_app.errors import SkillwardError
from skills_app.infra.clock import now
from skills_app.messages import listed, msg
from skills_app.processes.web_url import adopt_web_url, web_url
from skills_app.runners.base import AttemptError, UpstreamEffect


async def find_connection(
    runtime: Runtime, provider: ProviderEntry, user_id: str, scopes: Sequence[str]
) -> "LiveConnection":
    """Raises unless the user's connection has these scopes. It does not ask who may use it."""
    if not web_url():  # This worker's last heartbeat came before any web process's.
        await runtime.database.run(adopt_web_url)
    entry = await runtime.rows.get(CONNECTIONS, provider_and_user(provider.id, user_id))
    return LiveConnection(runtime, provider, user_id, scopes, entry)


class LiveConnection:
    """Implements `UserConnection` for the runners."""

    def __init__(
        self,
        runtime: Runtime,
        provider: ProviderEntry,
        user_id: str,
        scopes: Sequence[str],
        entry: ConnectionEntry | None,
    ) -> None:
        self._runtime, self._provider, self._user_id, self._scopes = runtime, provider, user_id, scopes
        self._entry, self.refreshes_if_refused = self._usable(entry), True

    @property
    def identity(self) -> str:
        return self._entry.identity

    @property
    def access_token(self) -> str:
        return self._entry.access_token

    @property
    def can_refresh(self) -> bool:
        return self.refreshes_if_refused and bool(self._entry.refresh_token)

    def _usable(self, entry: ConnectionEntry | None) -> ConnectionEntry:
        name = self._provider.name
        if entry is None:
            cause = msg("The user has not connected their account at {provider}.", provider=name)
        elif entry.is_refused or (not entry.refresh_token and entry.has_expired(now())):
            cause = msg("The user's connection to {provider} has expired, or was revoked there.", provider=name)
        elif missing := [scope for scope in self._scopes if scope not in entry.scopes]:
            cause = msg("The user's connection to {provider} lacks: {scopes}.", provider=name, scopes=listed(missing))
        else:
            return entry
        raise connection_required(cause, self._provider.name, self._user_id, self._scopes)

    async def refresh_if_needed(self, refused_token: str) -> None:
        entry = self._entry
        is_refused = refused_token == entry.access_token
        if not entry.refresh_token or not (is_refused or (entry.due_at and entry.due_at <= now())):
            return
        try:
            self._entry = self._usable(await refreshed(self._runtime, self._provider, self._user_id, entry))
        except SkillwardError as error:
            # While the provider is away, the token serves for as long as it lasts.
            if error.status < 500 or is_refused or entry.has_expired(now()):
                raise _attempt_error(error) from None

    def refused_by_upstream(self) -> AttemptError:
        cause = msg("The upstream does not accept the user's connection to {provider}.", provider=self._provider.name)
        # The connection is kept, since the fault may be this skill's, and other skills may work with it.
        error = connection_required(cause, self._provider.name, self._user_id, self._scopes, rejected=self.identity)
        failure = _attempt_error(error)
        failure.recorded["upstream_status"] = 401
        return failure


def _attempt_error(error: SkillwardError) -> AttemptError:
    return AttemptError(error, UpstreamEffect.NONE, is_version_fault=False)

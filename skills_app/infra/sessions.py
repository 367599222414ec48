"""The table of each caller's session with each MCP server. All processes share it, so any can run the next call."""

import time
from collections import defaultdict
from typing import NamedTuple, Protocol

from django.conf import settings

from skills_app.infra.outbound import NotConnectedError
from skills_app.messages import msg

# One request evicts at most this many sessions, so that no request has to wait while a thousand are closed.
MAX_EVICTED = 8
# A stored session is its name, and may go on after this separator with details that can change, such as cookies.
DETAILS_SEPARATOR = "\n"
# A shadow's session key begins with this. Such sessions have pools of their own, so that they evict no real one.
SHADOW_SESSION = "shadow:"


def pool_for(name: str, session_key: str) -> str:
    return SHADOW_SESSION + name if session_key.startswith(SHADOW_SESSION) else name


def for_shadows(limit: int) -> int:
    """Returns how many processes or connections shadows may have, beside the `limit` that real calls have."""
    return max(limit // 4, 1)


class SessionLookup(NamedTuple):
    # The session is empty if the key has none and no candidate was given.
    session: str
    # The sessions that were dropped for being idle, or to make room. The caller should close them.
    evicted: list[str]


class Sessions(Protocol):
    async def use(self, server: str, key: str, candidate: str = "") -> SessionLookup | None:
        """Returns the key's session, storing `candidate` if the key has none. Returns None if Redis is unavailable."""

    async def forget(self, server: str, key: str, session: str) -> None:
        """Removes the key's session, unless another session has replaced it."""

    async def update(self, server: str, key: str, session: str) -> None:
        """Stores new details for the key's session, unless another session has replaced it."""


class MemorySessions:
    def __init__(self) -> None:
        # For each server: each key's session and when it was used, the least recently used first.
        self._servers: defaultdict[str, dict[str, tuple[str, float]]] = defaultdict(dict)

    async def use(self, server: str, key: str, candidate: str = "") -> SessionLookup:
        sessions, now, evicted = self._servers[server], time.monotonic(), []
        session, used_at = sessions.pop(key, ("", now))
        if now - used_at > settings.MCP_IDLE_SECONDS:
            session, evicted = "", [session]
        if session := session or candidate:
            sessions[key] = session, now
        while sessions and len(evicted) < MAX_EVICTED:
            oldest, (_, used_at) = next(iter(sessions.items()))
            if len(sessions) <= settings.MCP_SESSIONS and now - used_at <= settings.MCP_IDLE_SECONDS:
                break
            evicted.append(sessions.pop(oldest)[0])
        return SessionLookup(session, evicted)

    async def forget(self, server: str, key: str, session: str) -> None:
        if self._holds(server, key, session):
            del self._servers[server][key]

    async def update(self, server: str, key: str, session: str) -> None:
        if self._holds(server, key, session):
            self._servers[server][key] = session, self._servers[server][key][1]

    def _holds(self, server: str, key: str, session: str) -> bool:
        stored, _ = self._servers[server].get(key, ("", 0))
        return stored.partition(DETAILS_SEPARATOR)[0] == session.partition(DETAILS_SEPARATOR)[0]


def store_unavailable() -> NotConnectedError:
    """Builds the error that fails the call. Opening another session instead would silently lose the caller's state."""
    return NotConnectedError(msg("Redis, which knows its sessions, does not answer"))

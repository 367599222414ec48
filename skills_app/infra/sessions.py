"""Which session each caller has with each MCP server. All processes share it, so any of them can run the next call."""

import time
from collections import defaultdict
from typing import NamedTuple, Protocol

from django.conf import settings

from skills_app.infra.outbound import NotConnectedError
from skills_app.messages import msg

# By one request, so that none pays for closing a thousand.
MAX_EVICTED = 8


class SessionLookup(NamedTuple):
    # Empty when the key has none, and none was offered.
    session: str
    # Those that have been idle for too long or must make room. Whoever asked should close them.
    evicted: list[str]


class Sessions(Protocol):
    async def use(self, server: str, key: str, offered: str = "") -> SessionLookup | None:
        """The key's session, which becomes `offered` if it had none. None when the store cannot say."""

    async def forget(self, server: str, key: str, session: str) -> None:
        """Unless the key has another by now."""


class MemorySessions:
    def __init__(self) -> None:
        # For each server: each key's session and when it was used, the least recently used first.
        self._servers: defaultdict[str, dict[str, tuple[str, float]]] = defaultdict(dict)

    async def use(self, server: str, key: str, offered: str = "") -> SessionLookup:
        sessions, now, evicted = self._servers[server], time.monotonic(), []
        session, used_at = sessions.pop(key, ("", now))
        if now - used_at > settings.MCP_IDLE_SECONDS:
            session, evicted = "", [session]
        if session := session or offered:
            sessions[key] = session, now
        while sessions and len(evicted) < MAX_EVICTED:
            oldest, (_, used_at) = next(iter(sessions.items()))
            if len(sessions) <= settings.MCP_SESSIONS and now - used_at <= settings.MCP_IDLE_SECONDS:
                break
            evicted.append(sessions.pop(oldest)[0])
        return SessionLookup(session, evicted)

    async def forget(self, server: str, key: str, session: str) -> None:
        if self._servers[server].get(key, ("", 0))[0] == session:
            del self._servers[server][key]


def store_unavailable() -> NotConnectedError:
    """Opening another session instead would lose the caller's state without a word."""
    return NotConnectedError(msg("Redis, which knows its sessions, does not answer"))

"""Keeps OAuth2 access tokens in memory until shortly before they expire."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable

_EXPIRY_MARGIN_SECONDS = 30


class TokenCache:
    def __init__(self) -> None:
        self._tokens: dict[Hashable, tuple[str, float]] = {}
        self._locks: defaultdict[Hashable, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def get(self, client: Hashable, fetch: Callable[[], Awaitable[tuple[str, float]]]) -> str:
        """Returns a token, calling `fetch` for a token and its lifetime if needed. Concurrent calls share one fetch."""
        async with self._locks[client]:
            token, good_until = self._tokens.get(client, ("", 0))
            if time.monotonic() >= good_until:
                token, lifetime = await fetch()
                self._tokens[client] = token, time.monotonic() + lifetime - min(_EXPIRY_MARGIN_SECONDS, lifetime / 2)
            return token

    def forget(self, client: Hashable, token: str) -> None:
        if client in self._tokens and self._tokens[client][0] == token:
            del self._tokens[client]

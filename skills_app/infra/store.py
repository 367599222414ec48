"""What processes tell each other outside the database: in memory for one process, through Redis for many.

Nothing here is the truth. When the store cannot say, its users ask the database.
"""

import asyncio
import secrets
from collections.abc import Callable
from functools import cache
from typing import Protocol

from django.conf import settings


class Store(Protocol):
    def publish_change(self) -> bool:
        """Replaces the change token. False when that could not be done."""

    async def change_token(self) -> str | None:
        """Differs from every earlier token once a change has been published. None when the store cannot say."""

    async def announce(self, call_ids: list[str]) -> None:
        """Tells listeners, if it can, that these calls have ended."""

    async def listen(self, on_ended: Callable[[str], None]) -> None:
        """Runs until it is cancelled."""

    async def close(self) -> None: ...


class MemoryStore:
    def __init__(self) -> None:
        self._token = secrets.token_hex(8)
        self._listeners: list[Callable[[str], None]] = []

    def publish_change(self) -> bool:
        self._token = secrets.token_hex(8)
        return True

    async def change_token(self) -> str | None:
        return self._token

    async def announce(self, call_ids: list[str]) -> None:
        for listener in self._listeners:
            for call_id in call_ids:
                listener(call_id)

    async def listen(self, on_ended: Callable[[str], None]) -> None:
        self._listeners.append(on_ended)
        try:
            await asyncio.Future()
        finally:
            self._listeners.remove(on_ended)

    async def close(self) -> None:
        self._listeners.clear()


@cache
def shared_store() -> Store:
    if not settings.REDIS_URL:
        return MemoryStore()
    from skills_app.infra.redis_store import RedisStore

    return RedisStore(settings.REDIS_URL)

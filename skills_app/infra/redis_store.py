"""The store on Redis."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable
from typing import Any

import redis
import redis.asyncio
from redis.asyncio.retry import Retry as AsyncRetry
from redis.backoff import NoBackoff
from redis.retry import Retry

_CHANGE_KEY = "skillward:change"
_ENDED_CHANNEL = "skillward:ended"
_OPTIONS: dict[str, Any] = {"decode_responses": True, "socket_timeout": 1, "socket_connect_timeout": 1}


class RedisStore:
    def __init__(self, url: str) -> None:
        # One retry gets past a connection that Redis has closed; more would only keep callers waiting.
        self._blocking = redis.Redis.from_url(url, retry=Retry(NoBackoff(), 1), **_OPTIONS)
        self._redis = redis.asyncio.Redis.from_url(url, retry=AsyncRetry(NoBackoff(), 1), **_OPTIONS)
        self._next_read: asyncio.Task[str | None] | None = None
        self._reading = asyncio.Lock()

    def publish_change(self) -> bool:
        try:
            self._blocking.set(_CHANGE_KEY, secrets.token_hex(8))
        except redis.RedisError:
            return False
        return True

    async def change_token(self) -> str | None:
        # Callers share a read only if it has not been sent yet, so nobody gets a token older than their request.
        if self._next_read is None:
            self._next_read = asyncio.create_task(self._read_token())
        return await asyncio.shield(self._next_read)

    async def _read_token(self) -> str | None:
        async with self._reading:
            self._next_read = None
            try:
                if (token := await self._redis.get(_CHANGE_KEY)) is None:
                    await self._redis.set(_CHANGE_KEY, secrets.token_hex(8), nx=True)
                    token = await self._redis.get(_CHANGE_KEY)
            except redis.RedisError:
                return None
            return token

    async def announce(self, call_ids: list[str]) -> None:
        with contextlib.suppress(redis.RedisError):
            await self._redis.publish(_ENDED_CHANNEL, " ".join(call_ids))

    async def listen(self, on_ended: Callable[[str], None]) -> None:
        while True:
            with contextlib.suppress(redis.RedisError, OSError):
                async with self._redis.pubsub(ignore_subscribe_messages=True) as subscription:
                    await subscription.subscribe(_ENDED_CHANNEL)
                    while True:
                        message = await subscription.get_message(timeout=30)
                        for call_id in message["data"].split() if message else ():
                            on_ended(call_id)
            await asyncio.sleep(0.5)

    async def close(self) -> None:
        await self._redis.aclose()
        self._blocking.close()

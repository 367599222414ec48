"""The table of MCP sessions on Redis, and the messages that one worker sends to another."""

import contextlib
from collections.abc import Callable

import redis
from django.conf import settings

from skills_app.infra.sessions import DETAILS_SEPARATOR, MAX_EVICTED, SessionLookup
from skills_app.infra.store.redis import LUA_NOW, RedisStore

_SESSIONS, _USED_AT, _WORKER = "skillward:sessions:", "skillward:sessions-used:", "skillward:worker:"

_USE = f"""{LUA_NOW}
local key, candidate, max_sessions, idle, evicted = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]), {{}}
local function evict(each)
  table.insert(evicted, redis.call('HGET', KEYS[1], each) or nil)
  redis.call('HDEL', KEYS[1], each)
  redis.call('ZREM', KEYS[2], each)
end
if now - (redis.call('ZSCORE', KEYS[2], key) or now) > idle then evict(key) end
local session = redis.call('HGET', KEYS[1], key) or candidate
if session ~= '' then
  redis.call('HSET', KEYS[1], key, session)
  redis.call('ZADD', KEYS[2], now, key)
end
local oldest = redis.call('ZRANGE', KEYS[2], 0, {MAX_EVICTED - 1}, 'WITHSCORES')
for i = 1, #oldest, 2 do
  local must_go = redis.call('ZCARD', KEYS[2]) > max_sessions or now - oldest[i + 1] > idle
  if must_go and oldest[i] ~= key then evict(oldest[i]) end
end
for _, each in ipairs(KEYS) do redis.call('PEXPIRE', each, 2 * idle) end
return {{session, evicted}}
"""
_UNLESS_REPLACED = """
local name = '^[^' .. ARGV[3] .. ']*'
if string.match(redis.call('HGET', KEYS[1], ARGV[1]) or '', name) ~= string.match(ARGV[2], name) then return end
"""
_FORGET = f"""{_UNLESS_REPLACED}
redis.call('HDEL', KEYS[1], ARGV[1])
redis.call('ZREM', KEYS[2], ARGV[1])
"""
_UPDATE = f"{_UNLESS_REPLACED} redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])"


class RedisSessions:
    def __init__(self, store: RedisStore) -> None:
        self._store = store

    async def use(self, server: str, key: str, candidate: str = "") -> SessionLookup | None:
        limits = settings.MCP_SESSIONS, settings.MCP_IDLE_SECONDS * 1000
        found = await self._store.run_script(_USE, [_SESSIONS + server, _USED_AT + server], key, candidate, *limits)
        return found and SessionLookup(*found)

    async def forget(self, server: str, key: str, session: str) -> None:
        await self._store.run_script(_FORGET, [_SESSIONS + server, _USED_AT + server], key, session, DETAILS_SEPARATOR)

    async def update(self, server: str, key: str, session: str) -> None:
        await self._store.run_script(_UPDATE, [_SESSIONS + server], key, session, DETAILS_SEPARATOR)

    async def send(self, worker: str, message: str) -> bool | None:
        """Returns whether the worker was listening, or None if Redis failed and the message may have arrived or not."""
        with contextlib.suppress(redis.RedisError):
            return await self._store.publish_once(_WORKER + worker, message) > 0
        return None

    async def receive(self, worker: str, on_message: Callable[[str], None], on_ready: Callable[[], None]) -> None:
        """Passes each message for this worker to `on_message`, until the task is cancelled."""
        await self._store.subscribe(_WORKER + worker, on_message, on_ready)

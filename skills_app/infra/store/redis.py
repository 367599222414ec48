import asyncio
import contextlib
import hashlib
import json
import logging
import secrets
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, cast

import redis
import redis.asyncio

from skills_app.formats.redis_urls import parse_redis_url
from skills_app.infra.batching import Batcher
from skills_app.infra.store.base import WINDOW_SLICES, BreakerCounts, Rate
from skills_app.infra.store.redis_connections import READ_ONLY, UNREACHABLE, connection_pool, problem_of

logger = logging.getLogger(__name__)

_CHANGE_KEY = "skillward:change"
_ID_KEY = "skillward:store:id"
_ENDED_CHANNEL = "skillward:ended"
_HEARTBEAT_CHANNEL, _HEARTBEAT_SECONDS = "skillward:heartbeat:", 2
_IN_A_ROW, _FAILED_AT, _SLOTS = "skillward:in-a-row:", "skillward:failed-at:", "skillward:slots:"
_RATE, _SUCCEEDED = "skillward:rate:", "skillward:succeeded:"
_HASH = "skillward:hash:"
_MAX_BATCH_SIZE = 500
# Calls read the whole of the change token, with the keys of rows that have been appended to it.
_MAX_TOKEN_BYTES = 2000

# The SET changes nothing if there is a token. It is there to fail on a Redis that would refuse a call's message.
_READ_TOKEN = "redis.call('SET', KEYS[1], ARGV[1], 'NX') return redis.call('GET', KEYS[1])"
# The scripts read Redis's own clock, so the hosts' clocks need not agree.
LUA_NOW = "local time = redis.call('TIME') local now = time[1] * 1000 + math.floor(time[2] / 1000)"
_COUNT_FAILURE = f"""{LUA_NOW}
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now - ARGV[1])
redis.call('ZADD', KEYS[2], now, ARGV[2])
redis.call('PEXPIRE', KEYS[2], ARGV[1])
local in_a_row = redis.call('INCR', KEYS[1])
redis.call('EXPIRE', KEYS[1], 7 * 86400)
local slice, successes = math.floor(now * {WINDOW_SLICES} / ARGV[1]), 0
for each = slice - {WINDOW_SLICES}, slice do
  successes = successes + (redis.call('GET', KEYS[3] .. string.format(':%d', each)) or 0)
end
return {{in_a_row, redis.call('ZCARD', KEYS[2]), successes}}
"""
# Each counter passes two keys (failures in a row, successes) and two arguments (window in ms, number of successes).
_COUNT_SUCCESSES = f"""{LUA_NOW}
for i = 1, #KEYS, 2 do
  local key = KEYS[i + 1] .. string.format(':%d', math.floor(now * {WINDOW_SLICES} / ARGV[i]))
  redis.call('DEL', KEYS[i])
  redis.call('INCRBY', key, ARGV[i + 1])
  redis.call('PEXPIRE', key, 2 * ARGV[i])
end
"""
_TAKE_SLOTS = f"""{LUA_NOW}
for i, key in ipairs(KEYS) do
  redis.call('ZREMRANGEBYSCORE', key, '-inf', now)
  if redis.call('ZCARD', key) >= tonumber(ARGV[i + 2]) and not redis.call('ZSCORE', key, ARGV[2]) then return 0 end
end
for _, key in ipairs(KEYS) do
  redis.call('ZADD', key, now + ARGV[1], ARGV[2])
  redis.call('PEXPIRE', key, ARGV[1])
end
return 1
"""
_RENEW_SLOTS = f"""{LUA_NOW}
for i, key in ipairs(KEYS) do
  redis.call('ZADD', key, now + ARGV[1], ARGV[i + 1])
  redis.call('PEXPIRE', key, ARGV[1])
end
"""
_SLOT_HOLDERS = f"""{LUA_NOW}
local holders = {{}}
for i, key in ipairs(KEYS) do holders[i] = redis.call('ZRANGEBYSCORE', key, now, '+inf') end
return holders
"""
# Counts a batch of calls. KEYS lists each call's rate keys in order. A call that is sent twice counts once.
_COUNT_CALLS = f"""{LUA_NOW}
local answers, first = {{}}, 0
for n, asked in ipairs(cjson.decode(ARGV[1])) do
  local call, rates, waits = asked[1], asked[2], {{}}
  local refused = call == ''
  for i, rate in ipairs(rates) do
    local key = KEYS[first + i]
    redis.call('ZREMRANGEBYSCORE', key, '-inf', now)
    waits[i] = 0
    if redis.call('ZCARD', key) >= rate.most and not redis.call('ZSCORE', key, call) then
      waits[i] = redis.call('ZRANGE', key, -rate.most, -rate.most, 'WITHSCORES')[2] - now
      refused = refused or rate.binding
    end
  end
  for i, rate in ipairs(rates) do
    if not refused and waits[i] == 0 then
      redis.call('ZADD', KEYS[first + i], now + rate.ms, call)
      redis.call('PEXPIRE', KEYS[first + i], rate.ms)
    end
  end
  answers[n], first = waits, first + #rates
end
return cjson.encode(answers)
"""
# PUBLISH alone also reaches a subscriber on a replica, without counting it. The sender would then send again.
_PUBLISH_IF_HEARD = """
if redis.call('PUBSUB', 'NUMSUB', ARGV[1])[2] == 0 then return 0 end
return redis.call('PUBLISH', ARGV[1], ARGV[2])
"""
_SET_FIELDS = "redis.call('HSET', KEYS[1], unpack(ARGV, 2)) return redis.call('PEXPIRE', KEYS[1], ARGV[1])"
_GET_FIELDS = "return redis.call('HGETALL', KEYS[1])"
_FREE_SLOTS = "for _, key in ipairs(KEYS) do redis.call('ZREM', key, ARGV[1]) end"


class _PendingCount(NamedTuple):
    call: str
    rates: Sequence[Rate]
    waits: asyncio.Future[list[float] | None]


def _as_json(rate: Rate) -> dict[str, Any]:
    return {"most": rate.max_calls, "ms": round(rate.seconds * 1000), "binding": rate.binding}


class RedisStore:
    def __init__(self, url: str) -> None:
        address = parse_redis_url(url)
        # One retry gets past a connection that Redis has closed; more would only keep callers waiting.
        self._blocking = redis.Redis.from_pool(connection_pool(address, retries=1))
        options: dict[str, Any] = {"decode_responses": True, "redis_connect_func": self._on_connect}
        self._redis, self._without_retries = (
            redis.asyncio.Redis.from_pool(connection_pool(address, redis.asyncio, retries=count, **options))
            for count in (1, 0)
        )
        self._script = cache(self._redis.register_script)
        self.problem: str = UNREACHABLE
        self._logged_problem = ""
        self._next_read: asyncio.Task[str | None] | None = None
        self._reading = asyncio.Lock()
        self._token = self._token_with_rows = ""
        self._changed_rows: list[str] = []
        self._counts = Batcher(self._count_calls, _MAX_BATCH_SIZE)

    def publish_change(self) -> bool:
        return self._publish(lambda: self._blocking.set(_CHANGE_KEY, secrets.token_hex(8)))

    def publish_rows(self, keys: Collection[str]) -> bool:
        """Appends the keys to the token, so that no call has to wait while its process reads them from the database."""
        # With the random part, no value can come twice, even if a failover has lost the first.
        entry = f" {secrets.token_hex(8)}:{','.join(keys)}"

        def append() -> None:
            if len(entry) > _MAX_TOKEN_BYTES or cast(int, self._blocking.append(_CHANGE_KEY, entry)) > _MAX_TOKEN_BYTES:
                self._blocking.set(_CHANGE_KEY, secrets.token_hex(8))

        return self._publish(append)

    def _publish(self, write: Callable[[], object]) -> bool:
        try:
            write()
        except redis.RedisError:
            # A new connection may reach a new master.
            self._blocking.connection_pool.disconnect(inuse_connections=False)
            return False
        return True

    def take_changed_rows(self) -> Sequence[str]:
        taken, self._changed_rows = self._changed_rows, []
        return taken

    async def _on_connect(self, connection: redis.asyncio.Connection) -> None:
        """Redis may have restarted or failed over, and so be back at the token that was last read here."""
        await connection.on_connect()
        self._token_with_rows = ""

    async def change_token(self) -> str | None:
        # Callers share a read only if it has not been sent yet, so no caller gets a token from before it asked.
        if self._next_read is None:
            self._next_read = asyncio.create_task(self._read_token())
        return await asyncio.shield(self._next_read)

    async def _read_token(self) -> str | None:
        async with self._reading:
            self._next_read = None
            if (value := await self.run_script(_READ_TOKEN, [_CHANGE_KEY], secrets.token_hex(8))) is None:
                return None
            if self._token_with_rows and value.startswith(self._token_with_rows):
                for entry in value.removeprefix(self._token_with_rows).split():
                    self._changed_rows += entry.partition(":")[2].split(",")
            else:
                self._token = secrets.token_hex(8)
            self._token_with_rows, self._logged_problem = value, ""
            return self._token

    async def identify(self) -> str | None:
        found: str | None = await self.run_script(_READ_TOKEN, [_ID_KEY], secrets.token_hex(8))
        return found

    async def announce(self, announcements: list[str]) -> None:
        with contextlib.suppress(redis.RedisError):
            await self._redis.publish(_ENDED_CHANNEL, " ".join(announcements))

    async def listen(self, on_ended: Callable[[str], None]) -> None:
        def on_message(announcements: str) -> None:
            for announcement in announcements.split():
                on_ended(announcement)

        await self.subscribe(_ENDED_CHANNEL, on_message, lambda: None)

    async def subscribe(self, channel: str, on_message: Callable[[str], None], on_ready: Callable[[], None]) -> None:
        while True:
            with contextlib.suppress(redis.RedisError, OSError):
                await self._receive(channel, on_message, on_ready)
            await self._close_idle_connections()
            await asyncio.sleep(0.5)

    async def _receive(self, channel: str, on_message: Callable[[str], None], on_ready: Callable[[], None]) -> None:
        """Receives until the subscription is no longer on the master. A failover need not close its connection."""
        heartbeat = _HEARTBEAT_CHANNEL + secrets.token_hex(8)
        async with self._redis.pubsub() as subscription:
            await subscription.subscribe(heartbeat, channel)
            while True:
                due = time.monotonic() + _HEARTBEAT_SECONDS
                while (seconds := due - time.monotonic()) > 0:
                    if (message := await subscription.get_message(timeout=seconds)) and message["channel"] == channel:
                        on_ready() if message["type"] == "subscribe" else on_message(message["data"])
                # Reading the token moves the pool to the master, which then counts its own subscribers.
                if await self.change_token() and not await self._redis.publish(heartbeat, ""):
                    return

    async def publish_once(self, channel: str, message: str) -> int:
        """Publishes without a retry, which could deliver the message twice. Returns the number of receivers."""
        return int(await self._without_retries.register_script(_PUBLISH_IF_HEARD)([], [channel, message]))

    async def run_script(self, script: str, keys: list[str], *arguments: str | int) -> Any:
        """Runs a Lua script and returns its result, or None if Redis is unavailable."""
        for _ in range(2):
            try:
                return await self._script(script)(keys, arguments)
            except redis.RedisError as error:
                self._note_problem(error)
            if self.problem != READ_ONLY:
                break
            # After a failover, the same host name may lead a new connection to the new master.
            await self._close_idle_connections()
        return None

    def _note_problem(self, error: redis.RedisError) -> None:
        self.problem = problem_of(error)
        if self.problem != self._logged_problem:
            self._logged_problem = self.problem
            # An error about sentinels goes on to list every argument of their connections.
            logger.warning("%s The error was: %s", self.problem, str(error).partition(" : <")[0])

    async def _close_idle_connections(self) -> None:
        for client in (self._redis, self._without_retries):
            with contextlib.suppress(redis.RedisError, OSError):
                await client.connection_pool.disconnect(inuse_connections=False)

    async def set_fields(self, name: str, fields: Mapping[str, str], seconds: float) -> bool:
        pairs = (each for pair in fields.items() for each in pair)
        return bool(await self.run_script(_SET_FIELDS, [_HASH + name], round(seconds * 1000), *pairs))

    async def get_fields(self, name: str) -> dict[str, str]:
        pairs = await self.run_script(_GET_FIELDS, [_HASH + name]) or []
        return dict(zip(pairs[::2], pairs[1::2], strict=True))

    async def count_failure(self, counter: str, window_seconds: float) -> BreakerCounts:
        keys = [_IN_A_ROW + counter, _FAILED_AT + counter, _SUCCEEDED + counter]
        counts = await self.run_script(_COUNT_FAILURE, keys, round(window_seconds * 1000), secrets.token_hex(8))
        return BreakerCounts(*counts or (0, 0, 0))

    async def count_successes(self, counters: list[tuple[str, float]]) -> None:
        counts = Counter(counters)
        keys = [prefix + counter for counter, _ in counts for prefix in (_IN_A_ROW, _SUCCEEDED)]
        arguments = [each for (_, window), count in counts.items() for each in (round(window * 1000), count)]
        await self.run_script(_COUNT_SUCCESSES, keys, *arguments)

    async def take_slots(self, holder: str, limits: Mapping[str, int], seconds: float) -> bool | None:
        keys = [_SLOTS + name for name in limits]
        taken = await self.run_script(_TAKE_SLOTS, keys, round(seconds * 1000), holder, *limits.values())
        return None if taken is None else bool(taken)

    async def renew_slots(self, held: Collection[tuple[str, str]], seconds: float) -> None:
        keys, holders = [_SLOTS + name for _, name in held], [holder for holder, _ in held]
        await self.run_script(_RENEW_SLOTS, keys, round(seconds * 1000), *holders)

    async def free_slots(self, holder: str, names: Collection[str]) -> None:
        await self.run_script(_FREE_SLOTS, [_SLOTS + name for name in names], holder)

    def slot_holders(self, names: Collection[str]) -> set[str] | None:
        try:
            found: Any = self._blocking.eval(_SLOT_HOLDERS, len(names), *(_SLOTS + name for name in names))
        except redis.RedisError:
            return None
        return {holder.decode() for holders in found for holder in holders}

    async def count_call(self, call: str | None, rates: Sequence[Rate]) -> list[float] | None:
        # Calls are batched, because a round trip for each would cost more than evaluating all of its rules.
        self._counts.add(asked := _PendingCount(call or "", rates, asyncio.get_running_loop().create_future()))
        return await asyncio.shield(asked.waits)

    async def _count_calls(self, batch: list[_PendingCount]) -> None:
        # The keys are hashed because a counter's name can hold a user's id.
        keys = [_RATE + hashlib.sha256(rate.counter.encode()).hexdigest() for each in batch for rate in each.rates]
        asked = [[each.call, [_as_json(rate) for rate in each.rates]] for each in batch]
        answers = None
        try:
            answers = json.loads(await self.run_script(_COUNT_CALLS, keys, json.dumps(asked)) or "null")
        finally:
            for index, each in enumerate(batch):
                each.waits.set_result(answers and [wait / 1000 for wait in answers[index]])

    async def close(self) -> None:
        await self._redis.aclose()
        await self._without_retries.aclose()
        self._blocking.close()

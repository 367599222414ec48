"""Notices an end user or an agent that has too many calls refused, and counts the requests that are throttled for it.

Refusals are counted in the store, so the limits hold across processes. Only a refusal asks the store. Each process
remembers the answer, so that it can turn a large request away without parsing it.
"""

import asyncio
import contextlib
import math
import time
from enum import Enum

from cachetools import LRUCache
from django.conf import settings

from skills_app.alerts.floods import record_throttled
from skills_app.calls.errors import DATABASE_UNAVAILABLE
from skills_app.calls.live import LiveCall
from skills_app.infra.batching import Batcher
from skills_app.infra.database import Database
from skills_app.infra.large_payloads import LARGE_BYTES
from skills_app.infra.store.base import Rate, Store
from skills_app.infra.store.memory import MemoryStore

_WINDOW_SECONDS = 60
# An agent's limits are this many times a user's, so that one user's flood leaves room for the others.
_USERS_IN_AN_AGENT = 5
_RECORD_INTERVAL_SECONDS = 1
_MAX_REMEMBERED, _MAX_BATCH_SIZE = 10_000, 1_000_000


class FloodKind(Enum):
    REFUSALS = "refusals"
    LARGE_INPUTS = "refused bytes"


# Large requests that arrive together are all parsed before the first is counted, so they are let in again less often.
_MIN_SECONDS = {FloodKind.REFUSALS: 1, FloodKind.LARGE_INPUTS: 10}


class Pacer:
    """Lets requests go on at intervals, which bounds the CPU that a caller takes by ignoring Retry-After."""

    def __init__(self, interval_seconds: float, max_delay_seconds: float) -> None:
        self._interval, self._max_delay, self._next_at = interval_seconds, max_delay_seconds, 0.0

    async def wait(self) -> None:
        now = time.monotonic()
        delay = min(max(self._next_at - now, 0), self._max_delay)
        self._next_at = now + delay + self._interval
        await asyncio.sleep(delay)


class Flood:
    def __init__(self, seconds: float) -> None:
        self.until = time.monotonic() + seconds
        self.replies = Pacer(interval_seconds=0.04, max_delay_seconds=0.5)
        # For the large requests that must be parsed all the same, because they may be retries.
        self.reads = Pacer(interval_seconds=0.5, max_delay_seconds=5)

    @property
    def retry_after(self) -> int:
        return max(math.ceil(self.until - time.monotonic()), 1)


class RefusalThrottle:
    def __init__(self, database: Database, store: Store) -> None:
        self._database, self._store = database, store
        self._without_store = MemoryStore()
        self._floods = LRUCache[str, Flood](_MAX_REMEMBERED)
        # For each agent, the time until which some of its large requests are turned away.
        self._large_until: dict[int | None, float] = {}
        self._throttled = Batcher(self._record, _MAX_BATCH_SIZE)

    def may_turn_away(self, agent_id: int, size: int) -> bool:
        """Returns whether `flood_of_large_inputs` could find one for a request of this size, whoever its user is."""
        return size >= LARGE_BYTES and time.monotonic() < self._large_until.get(agent_id, 0)

    def flood_of_large_inputs(self, call: LiveCall) -> Flood | None:
        return self._known_flood(_rates(FloodKind.LARGE_INPUTS, call))

    async def count_refusal(self, call: LiveCall, size: int) -> Flood | None:
        """Counts a refused call whose input had `size` bytes. Returns the flood that it is part of, if any."""
        if (units := size // LARGE_BYTES) and (flood := await self._count(FloodKind.LARGE_INPUTS, call, units)):
            self._large_until[call.agent_id] = max(flood.until, self._large_until.get(call.agent_id, 0))
            return flood
        return await self._count(FloodKind.REFUSALS, call, 1)

    def _known_flood(self, rates: list[Rate]) -> Flood | None:
        floods = (self._floods.get(rate.counter) for rate in rates)
        return next((flood for flood in floods if flood and time.monotonic() < flood.until), None)

    async def _count(self, kind: FloodKind, call: LiveCall, units: int) -> Flood | None:
        if flood := self._known_flood(rates := _rates(kind, call)):
            return flood
        # The store sends these together. Those that do not fit a user's limit are not counted against the agent.
        answers = await asyncio.gather(*(self._count_one(f"{call.id.hex}{unit}", rates) for unit in range(units)))
        for rate, wait in zip(rates, answers[-1], strict=True):
            if wait:
                self._floods[rate.counter] = Flood(max(wait, _MIN_SECONDS[kind]))
        return self._known_flood(rates)

    async def _count_one(self, name: str, rates: list[Rate]) -> list[float]:
        return await self._store.count_call(name, rates) or await self._without_store.count_call(name, rates) or []

    async def slow_down(self, flood: Flood, call: LiveCall) -> None:
        """Counts a throttled request, and waits for its turn to be answered."""
        self._throttled.add(call.agent_name)
        await flood.replies.wait()

    async def _record(self, agent_names: list[str]) -> None:
        with contextlib.suppress(*DATABASE_UNAVAILABLE):
            await self._database.run(record_throttled, agent_names)
        await asyncio.sleep(_RECORD_INTERVAL_SECONDS)

    async def close(self) -> None:
        await self._throttled.flush(2 * _RECORD_INTERVAL_SECONDS)


def _rates(kind: FloodKind, call: LiveCall) -> list[Rate]:
    most = settings.MAX_REFUSALS if kind is FloodKind.REFUSALS else math.ceil(settings.MAX_REFUSED_BYTES / LARGE_BYTES)
    of_agent = f"{kind.value}\n{call.agent_id}"
    return [
        Rate(f"{of_agent}\n{call.user_id}", most, _WINDOW_SECONDS, binding=True),
        Rate(of_agent, most * _USERS_IN_AN_AGENT, _WINDOW_SECONDS, binding=True),
    ]

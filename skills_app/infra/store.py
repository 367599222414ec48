"""What processes tell each other outside the database: in memory for one process, through Redis for many.

Nothing here is the truth. When the store cannot say, its users ask the database.
"""

import asyncio
import secrets
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import NamedTuple, Protocol

from django.conf import settings

_COUNTERS_BEFORE_TIDYING = 1000
# Successes are too many to keep one by one, so they are counted in this many slices of their window.
WINDOW_SLICES = 30


class Rate(NamedTuple):
    counter: str
    most: int
    seconds: float
    # False for one that is only watched, and stops nothing.
    binding: bool


class Outcomes(NamedTuple):
    failures_in_a_row: int
    # Within the window.
    failures: int
    successes: int


class Store(Protocol):
    def publish_change(self) -> bool:
        """Replaces the change token. False when that could not be done."""

    async def change_token(self) -> str | None:
        """Differs from every earlier token once a change has been published. None when the store cannot say."""

    async def announce(self, call_ids: list[str]) -> None:
        """Tells listeners, if it can, that these calls have ended."""

    async def listen(self, on_ended: Callable[[str], None]) -> None:
        """Runs until it is cancelled."""

    async def count_failure(self, counter: str, window_seconds: float) -> Outcomes:
        """With this one. Zeros when the store cannot say."""

    async def count_successes(self, counters: list[tuple[str, float]]) -> None:
        """Each with its window. It ends their runs of failures."""

    async def take_slots(self, holder: str, limits: Mapping[str, int], seconds: float) -> bool | None:
        """One of each name, or none. They come free after `seconds`, in case the holder dies. None: it cannot say."""

    async def renew_slots(self, held: Collection[tuple[str, str]], seconds: float) -> None:
        """Takes pairs of holder and name. A slot that the store has forgotten is held again."""

    async def free_slots(self, holder: str, names: Collection[str]) -> None: ...

    async def count_call(self, call: str | None, rates: Sequence[Rate]) -> list[float] | None:
        """The seconds until each rate has room, over a sliding window. None when the store cannot say.

        Unless a binding rate is full, the call is counted in each that has room. With no call, nothing is.
        """

    async def close(self) -> None: ...


class MemoryStore:
    def __init__(self) -> None:
        self._token = secrets.token_hex(8)
        self._listeners: list[Callable[[str], None]] = []
        self._in_a_row: Counter[str] = Counter()
        self._failed_at: defaultdict[str, deque[float]] = defaultdict(deque)
        self._succeeded: defaultdict[str, Counter[int]] = defaultdict(Counter)
        # For each name, its holders and when their slots come free.
        self._slots: defaultdict[str, dict[str, float]] = defaultdict(dict)
        # For each counter, when each call that it has counted leaves its window.
        self._counted: dict[str, deque[float]] = {}
        self._tidy_at = _COUNTERS_BEFORE_TIDYING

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

    async def count_failure(self, counter: str, window_seconds: float) -> Outcomes:
        now, times = time.monotonic(), self._failed_at[counter]
        times.append(now)
        while times[0] < now - window_seconds:
            times.popleft()
        self._in_a_row[counter] += 1
        return Outcomes(self._in_a_row[counter], len(times), self._add_successes(counter, window_seconds, 0))

    async def count_successes(self, counters: list[tuple[str, float]]) -> None:
        for (counter, window_seconds), count in Counter(counters).items():
            del self._in_a_row[counter]
            self._add_successes(counter, window_seconds, count)

    def _add_successes(self, counter: str, window_seconds: float, count: int) -> int:
        slices, latest = self._succeeded[counter], int(time.monotonic() * WINDOW_SLICES / window_seconds)
        slices[latest] += count
        while (oldest := next(iter(slices))) < latest - WINDOW_SLICES:
            del slices[oldest]
        return slices.total()

    async def take_slots(self, holder: str, limits: Mapping[str, int], seconds: float) -> bool:
        now = time.monotonic()
        for name, limit in limits.items():
            if len(self._slots[name]) >= limit:
                self._slots[name] = {other: until for other, until in self._slots[name].items() if until > now}
            if len(self._slots[name]) >= limit and holder not in self._slots[name]:
                return False
        await self.renew_slots([(holder, name) for name in limits], seconds)
        return True

    async def renew_slots(self, held: Collection[tuple[str, str]], seconds: float) -> None:
        for holder, name in held:
            self._slots[name][holder] = time.monotonic() + seconds

    async def free_slots(self, holder: str, names: Collection[str]) -> None:
        for name in names:
            self._slots[name].pop(holder, None)

    async def count_call(self, call: str | None, rates: Sequence[Rate]) -> list[float] | None:
        now = time.monotonic()
        if len(self._counted) > self._tidy_at:
            self._counted = {name: ends for name, ends in self._counted.items() if ends and ends[-1] > now}
            self._tidy_at = 2 * len(self._counted) + _COUNTERS_BEFORE_TIDYING
        waits = []
        for rate in rates:
            ends = self._counted.setdefault(rate.counter, deque())
            while ends and ends[0] <= now:
                ends.popleft()
            waits.append(ends[-rate.most] - now if len(ends) >= rate.most else 0)
        if call and not any(wait and rate.binding for wait, rate in zip(waits, rates, strict=True)):
            for wait, rate in zip(waits, rates, strict=True):
                if not wait:
                    self._counted[rate.counter].append(now + rate.seconds)
        return waits

    async def close(self) -> None:
        self._listeners.clear()


@cache
def shared_store() -> Store:
    if not settings.REDIS_URL:
        return MemoryStore()
    from skills_app.infra.redis_store import RedisStore

    return RedisStore(settings.REDIS_URL)

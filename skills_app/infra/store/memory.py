import asyncio
import secrets
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence

from cachetools import TLRUCache

from skills_app.infra.store.base import WINDOW_SLICES, BreakerCounts, Rate

_PRUNE_THRESHOLD = 1000
_MAX_HASHES = 10_000


class MemoryStore:
    problem = ""

    def __init__(self) -> None:
        self._token = secrets.token_hex(8)
        self._changed_rows: deque[str] = deque()
        self._listeners: list[Callable[[str], None]] = []
        self._failures_in_a_row: Counter[str] = Counter()
        self._failed_at: defaultdict[str, deque[float]] = defaultdict(deque)
        self._succeeded: defaultdict[str, Counter[int]] = defaultdict(Counter)
        # For each slot name, the time at which each holder's slot expires.
        self._slots: defaultdict[str, dict[str, float]] = defaultdict(dict)
        # For each rate counter, the times at which its counted calls leave the window.
        self._counted: dict[str, deque[float]] = {}
        self._prune_at = _PRUNE_THRESHOLD
        # Each value is a hash, and the seconds for which it is kept.
        self._hashes = TLRUCache[str, tuple[dict[str, str], float]](_MAX_HASHES, lambda _, value, now: now + value[1])

    def publish_change(self) -> bool:
        self._token = secrets.token_hex(8)
        return True

    def publish_rows(self, keys: Collection[str]) -> bool:
        """The only process is told the keys directly, so that no call has to wait while it reads them back."""
        self._changed_rows.extend(keys)
        return True

    def take_changed_rows(self) -> Sequence[str]:
        return [self._changed_rows.popleft() for _ in range(len(self._changed_rows))] if self._changed_rows else ()

    async def change_token(self) -> str | None:
        return self._token

    async def identify(self) -> str | None:
        return "memory"

    async def announce(self, announcements: list[str]) -> None:
        for listener in self._listeners:
            for announcement in announcements:
                listener(announcement)

    async def listen(self, on_ended: Callable[[str], None]) -> None:
        self._listeners.append(on_ended)
        try:
            await asyncio.Future()
        finally:
            self._listeners.remove(on_ended)

    async def set_fields(self, name: str, fields: Mapping[str, str], seconds: float) -> bool:
        self._hashes[name] = await self.get_fields(name) | dict(fields), seconds
        return True

    async def get_fields(self, name: str) -> dict[str, str]:
        return found[0] if (found := self._hashes.get(name)) else {}

    async def count_failure(self, counter: str, window_seconds: float) -> BreakerCounts:
        now, times = time.monotonic(), self._failed_at[counter]
        times.append(now)
        while times[0] < now - window_seconds:
            times.popleft()
        self._failures_in_a_row[counter] += 1
        successes = self._add_successes(counter, window_seconds, 0)
        return BreakerCounts(self._failures_in_a_row[counter], len(times), successes)

    async def count_successes(self, counters: list[tuple[str, float]]) -> None:
        for (counter, window_seconds), count in Counter(counters).items():
            del self._failures_in_a_row[counter]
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

    def slot_holders(self, names: Collection[str]) -> set[str]:
        copies = (self._slots.get(name, {}).copy() for name in names)  # The event loop's thread may change them.
        return {holder for slots in copies for holder, until in slots.items() if until > time.monotonic()}

    async def count_call(self, call: str | None, rates: Sequence[Rate]) -> list[float] | None:
        now = time.monotonic()
        if len(self._counted) > self._prune_at:
            self._counted = {name: ends for name, ends in self._counted.items() if ends and ends[-1] > now}
            self._prune_at = 2 * len(self._counted) + _PRUNE_THRESHOLD
        waits = []
        for rate in rates:
            ends = self._counted.setdefault(rate.counter, deque())
            while ends and ends[0] <= now:
                ends.popleft()
            waits.append(ends[-rate.max_calls] - now if len(ends) >= rate.max_calls else 0)
        if call and not any(wait and rate.binding for wait, rate in zip(waits, rates, strict=True)):
            for wait, rate in zip(waits, rates, strict=True):
                if not wait:
                    self._counted[rate.counter].append(now + rate.seconds)
        return waits

    async def close(self) -> None:
        self._listeners.clear()

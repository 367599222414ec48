"""Bounds on how many calls wait or run, shared out so that one skill cannot take them all."""

import asyncio
import contextlib
import math
import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

from skills_app.calls.errors import DATABASE_UNAVAILABLE
from skills_app.infra.database import Database
from skills_app.models import Call

_RECOUNT_SECONDS = 1
_RECOUNT_SECONDS_WHEN_FULL = 0.1
# A range, so that any planner reads the index of unfinished calls and not the table.
_ANY_TIME = datetime(2000, 1, 1, tzinfo=UTC)


def _has_room(own: int, total: int, capacity: int) -> bool:
    """A skill gets another place only while it holds fewer than are free: one alone gets half, two a third each."""
    return own < capacity - total


class Capacity:
    """Of one process."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._total = capacity, 0
        self._held: Counter[str] = Counter()
        self._freed = asyncio.Event()

    def has_room(self, skill: str) -> bool:
        return _has_room(self._held[skill], self._total, self._capacity)

    async def wait_for_room(self, skill: str) -> None:
        while not self.has_room(skill):
            await self._freed.wait()

    @contextlib.contextmanager
    def holding(self, skill: str) -> Iterator[None]:
        self._held[skill] += 1
        self._total += 1
        try:
            yield
        finally:
            self._held[skill] -= 1
            self._total -= 1
            self._freed.set()
            self._freed.clear()


class Backlog:
    """The unfinished calls of all processes: the database's last count, and what this one has accepted since."""

    def __init__(self, database: Database, capacity: int) -> None:
        self._database, self._capacity = database, capacity
        self._estimate: Counter[str] = Counter()
        # Those that a count under way may miss.
        self._being_added: Counter[str] = Counter()
        self._just_added: Counter[str] = Counter()
        self._counted_at = -math.inf
        self._counting: asyncio.Task[None] | None = None

    async def has_room(self, skill: str) -> bool:
        """Only a call that would be refused waits for a fresh count."""
        fits = self._fits(skill)
        age = time.monotonic() - self._counted_at
        if self._counting is None and age > (_RECOUNT_SECONDS if fits else _RECOUNT_SECONDS_WHEN_FULL):
            self._counting = asyncio.create_task(self._count())
        if self._counting and (not fits or self._counted_at == -math.inf):
            await asyncio.wait([self._counting], timeout=1)
            return self._fits(skill)
        return fits

    def _fits(self, skill: str) -> bool:
        return _has_room(self._estimate[skill], self._estimate.total(), self._capacity)

    @contextlib.contextmanager
    def adding(self, skill: str) -> Iterator[None]:
        self._estimate[skill] += 1
        self._being_added[skill] += 1
        try:
            yield
        finally:
            self._being_added[skill] -= 1
            self._just_added[skill] += 1

    async def _count(self) -> None:
        self._being_added, self._just_added = +self._being_added, Counter()
        try:
            with contextlib.suppress(*DATABASE_UNAVAILABLE):
                self._estimate = await self._database.run(_unfinished) + self._being_added + self._just_added
        finally:
            self._counted_at, self._counting = time.monotonic(), None


def _unfinished() -> Counter[str]:
    calls = Call.objects.filter(lease_until__gt=_ANY_TIME).order_by()
    return Counter(calls.values_list("skill_name", flat=True))

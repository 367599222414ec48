"""Limits on how many calls may wait or run, shared so that one skill cannot use all the capacity."""

import asyncio
import contextlib
import math
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from django.db.models import QuerySet

from skills_app.calls.errors import DATABASE_UNAVAILABLE
from skills_app.infra.database import Database
from skills_app.models import Call
from skills_app.models.calls import UNFINISHED

_RECOUNT_SECONDS = 1
_RECOUNT_SECONDS_WHEN_FULL = 0.1


def _has_room(own: int, total: int, capacity: int) -> bool:
    """A skill may use at most as much as is still free. Of 100, one busy skill gets 50, and two get about 33 each."""
    return own < capacity - total


class Capacity:
    """Counts how much of one process's capacity each skill is using. One thread may take while another frees."""

    def __init__(self, limit: int) -> None:
        self.limit, self.used = limit, 0
        self._held: Counter[str] = Counter()
        self._lock = threading.Lock()

    def has_room(self, skill: str) -> bool:
        return _has_room(self._held[skill], self.used, self.limit)

    def has_room_for_all(self, skills: Sequence[str]) -> bool:
        return all(
            _has_room(self._held[skill] + skills[:before].count(skill), self.used + before, self.limit)
            for before, skill in enumerate(skills)
        )

    def take(self, skill: str) -> None:
        with self._lock:
            self._held[skill] += 1
            self.used += 1

    def free(self, skill: str) -> None:
        with self._lock:
            self._held[skill] -= 1
            self.used -= 1

    @contextlib.contextmanager
    def holding(self, skill: str) -> Iterator[None]:
        self.take(skill)
        try:
            yield
        finally:
            self.free(skill)


class Backlog:
    """Estimates all unfinished calls: the database's last count, plus the calls this process has accepted since."""

    def __init__(self, database: Database, capacity: int) -> None:
        self._database, self._capacity = database, capacity
        self._estimate: Counter[str] = Counter()
        # The calls that a count in progress may miss.
        self._being_added: Counter[str] = Counter()
        self._just_added: Counter[str] = Counter()
        self._counted_at = -math.inf
        self._counting: asyncio.Task[None] | None = None

    async def has_room(self, skill: str) -> bool:
        """Returns whether the skill may add a call. Before it says no, it waits briefly for any recount."""
        fits = self._fits(skill)
        age = time.monotonic() - self._counted_at
        # The estimate includes the calls that were added and have already ended, so it is no reason to refuse one.
        may_be_too_high = not fits and (age > _RECOUNT_SECONDS_WHEN_FULL or self._just_added[skill] > 0)
        if self._counting is None and (age > _RECOUNT_SECONDS or may_be_too_high):
            self._counting = asyncio.create_task(self._count(delay=_RECOUNT_SECONDS_WHEN_FULL - age))
        if self._counting and (not fits or self._counted_at == -math.inf):
            await asyncio.wait([self._counting], timeout=1)
            return self._fits(skill)
        return fits

    def _fits(self, skill: str) -> bool:
        return _has_room(self._estimate[skill], self._estimate.total(), self._capacity)

    def begin_adding(self, skill: str) -> None:
        self._estimate[skill] += 1
        self._being_added[skill] += 1

    def end_adding(self, skill: str) -> None:
        self._being_added[skill] -= 1
        self._just_added[skill] += 1

    async def _count(self, delay: float) -> None:
        await asyncio.sleep(max(delay, 0))
        self._being_added, self._just_added = +self._being_added, Counter()
        try:
            with contextlib.suppress(*DATABASE_UNAVAILABLE):
                self._estimate = await self._database.run(_unfinished) + self._being_added + self._just_added
        finally:
            self._counted_at, self._counting = time.monotonic(), None


def unfinished_calls() -> QuerySet[Call]:
    return Call.objects.filter(UNFINISHED).order_by()


def _unfinished() -> Counter[str]:
    return Counter(unfinished_calls().values_list("skill_name", flat=True))

"""Keeps this process's snapshot and cached rows up to date with every change that any process has completed."""

import asyncio
import contextlib
import logging
import math
import time

from django.db import Error as DatabaseError
from django.db import OperationalError

from skills_app.calls.snapshot.cache import RowCache
from skills_app.calls.snapshot.entries import Snapshot, refresh_snapshot
from skills_app.changes.invalidations import LogEntry, read_invalidations
from skills_app.infra import clock
from skills_app.infra.database import Database
from skills_app.infra.store.base import Store

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.25
_SECONDS_UNTIL_UNAVAILABLE = 3


class Catalog:
    """Holds the snapshot. It polls constantly, so it also knows when the database or the store is unavailable."""

    def __init__(self, store: Store, rows: RowCache) -> None:
        self._database, self._store = Database(1, keeps_connections=True), store
        self.latest = Snapshot()
        self._rows, self._last_invalidation = rows, LogEntry()
        self.store_unavailable = False
        self._back_at = -math.inf
        self._token: str | None = None
        self._read_started = 0.0
        self._reading_since = math.inf
        self._failing = False
        self._lock = asyncio.Lock()
        self._changed = asyncio.Event()

    @property
    def database_unavailable(self) -> bool:
        return self._failing or time.monotonic() - self._reading_since > _SECONDS_UNTIL_UNAVAILABLE

    @property
    def database_back_at(self) -> float:
        """Returns when the last outage ended. A jump of the database's clock counts as one, as it can end any lease."""
        return max(self._back_at, clock.jumped_at())

    async def current(self) -> Snapshot:
        """Returns an up-to-date snapshot. Raises at once if the database is unavailable and cannot confirm it."""
        token = await self._store.change_token()
        self.store_unavailable = token is None
        if token is None or token != self._token or self.database_unavailable:
            await self.reread()
            self._token = token
        self._rows.drop(self._store.take_changed_rows())
        return self.latest

    async def reread(self) -> Snapshot:
        if not self.database_unavailable:
            with contextlib.suppress(TimeoutError):
                if await asyncio.wait_for(asyncio.shield(self.read()), _SECONDS_UNTIL_UNAVAILABLE):
                    return self.latest
        raise OperationalError

    async def read(self) -> bool:
        """Refreshes the snapshot and returns whether that worked. Callers share a read that began after they asked."""
        asked = time.monotonic()
        async with self._lock:
            if self._read_started <= asked:
                await self._read()
        return not self._failing

    async def _read(self) -> None:
        self._read_started = self._reading_since = time.monotonic()
        try:
            snapshot, (self._last_invalidation, keys) = await self._database.run(self._read_changes)
        except DatabaseError as error:
            if not self._failing:
                logger.warning("The database cannot be read: %s", " ".join(str(error).split()))
            self._failing = True
        else:
            if keys is None or snapshot.revision < self.latest.revision:
                self._rows.drop_all()
            else:
                self._rows.drop(keys)
            self.latest = snapshot
            if self.database_unavailable:
                self._back_at = time.monotonic()
            self._failing = False
        finally:
            self._reading_since = math.inf

    def _read_changes(self) -> tuple[Snapshot, tuple[LogEntry, list[str] | None]]:
        return refresh_snapshot(self.latest), read_invalidations(self._last_invalidation)

    async def poll(self) -> None:
        """Picks up the changes that the store did not announce, such as those made by a command on the host."""
        announced = self.latest
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self._rows.drop(self._store.take_changed_rows())
            await self.read()
            if announced is not self.latest:
                announced = self.latest
                self.wake_watchers()

    def wake_watchers(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def watch(self, known: Snapshot, seconds: float) -> Snapshot:
        """Waits for a newer snapshot. Only `poll` wakes watchers, so a burst of changes wakes them just a few times."""
        if known is self.latest:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._changed.wait()
        return self.latest

    async def close(self) -> None:
        self._database.close()

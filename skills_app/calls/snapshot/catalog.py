"""Keeps one process's snapshot as new as the last change that any process has answered."""

import asyncio
import contextlib
import logging
import math
import time

from django.db import Error as DatabaseError
from django.db import OperationalError

from skills_app.calls.snapshot.entries import Snapshot, refreshed
from skills_app.infra.database import Database
from skills_app.infra.store.base import Store

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.25
_SECONDS_UNTIL_UNAVAILABLE = 3


class Catalog:
    """Since it asks the database and the store all the time, it is also what knows that one is away."""

    def __init__(self, store: Store) -> None:
        self._database, self._store = Database(1, keeps_connections=True), store
        self.latest = Snapshot()
        self.store_unavailable = False
        self.database_back_at = -math.inf
        self._token: str | None = None
        self._read_started = 0.0
        self._reading_since = math.inf
        self._failing = False
        self._lock = asyncio.Lock()
        self._changed = asyncio.Event()

    @property
    def database_unavailable(self) -> bool:
        return self._failing or time.monotonic() - self._reading_since > _SECONDS_UNTIL_UNAVAILABLE

    async def current(self) -> Snapshot:
        """Raises at once while the database is away: nobody can say that the snapshot still holds."""
        token = await self._store.change_token()
        self.store_unavailable = token is None
        if token is None or token != self._token or self.database_unavailable:
            await self.reread()
            self._token = token
        return self.latest

    async def reread(self) -> Snapshot:
        if not self.database_unavailable:
            with contextlib.suppress(TimeoutError):
                if await asyncio.wait_for(asyncio.shield(self.read()), _SECONDS_UNTIL_UNAVAILABLE):
                    return self.latest
        raise OperationalError

    async def read(self) -> bool:
        """Asks the database. Callers that wait together share one read, begun after each of them asked."""
        asked = time.monotonic()
        async with self._lock:
            if self._read_started <= asked:
                await self._read()
        return not self._failing

    async def _read(self) -> None:
        self._read_started = self._reading_since = time.monotonic()
        try:
            self.latest = await self._database.run(refreshed, self.latest)
        except DatabaseError as error:
            if not self._failing:
                logger.warning("The database cannot be read: %s", " ".join(str(error).split()))
            self._failing = True
        else:
            if self.database_unavailable:
                self.database_back_at = time.monotonic()
            self._failing = False
        finally:
            self._reading_since = math.inf

    async def poll(self) -> None:
        """The backstop for changes that were made on the host, or never published."""
        told = self.latest
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await self.read()
            if told is not self.latest:
                told = self.latest
                self.wake_watchers()

    def wake_watchers(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def watch(self, known: Snapshot, seconds: float) -> Snapshot:
        """Waits for a newer one. Watchers are woken only by the poll, so a run of changes wakes them a few times."""
        if known is self.latest:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._changed.wait()
        return self.latest

    async def close(self) -> None:
        self._database.close()

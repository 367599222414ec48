"""Keeps one process's snapshot as new as the last change that any process has answered."""

import asyncio
import logging
import time

from django.db import Error as DatabaseError

from skills_app.calls.snapshot import Snapshot, refreshed
from skills_app.infra.database import Database
from skills_app.infra.store import Store

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.25


class Catalog:
    def __init__(self, database: Database, store: Store) -> None:
        self._database, self._store = database, store
        self._snapshot = Snapshot()
        self._token: str | None = None
        self._read_started = 0.0
        self._lock = asyncio.Lock()

    async def current(self) -> Snapshot:
        token = await self._store.change_token()
        if token is None or token != self._token:
            await self.reread()
            self._token = token
        return self._snapshot

    async def reread(self) -> Snapshot:
        """Asks the database. Callers that wait together share one read, begun after each of them asked."""
        asked = time.monotonic()
        async with self._lock:
            if self._read_started <= asked:
                started = time.monotonic()
                self._snapshot = await self._database.run(refreshed, self._snapshot)
                self._read_started = started
        return self._snapshot

    async def poll(self) -> None:
        """The backstop for changes that were made on the host, or never published."""
        failing = False
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                await self.reread()
                failing = False
            except DatabaseError as error:
                if not failing:
                    logger.warning("The database cannot be read: %s", error)
                failing = True

"""Reports this process in the database every few seconds, for the Workers page and for the other processes."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from importlib.metadata import version
from uuid import uuid4

from django.conf import settings
from django.db import Error as DatabaseError

from governance.processes.lifecycle import RunningProcess, node_name
from skills_app import models
from skills_app.infra import clock
from skills_app.infra.database import Database
from skills_app.processes.heartbeats import erase_predecessors
from skills_app.processes.status import HEARTBEAT_SECONDS
from skills_app.processes.web_url import adopt_web_url
from skills_app.runners.targets import is_set

_LAST_REPORT_SECONDS = 1


class _Reporter:
    def __init__(self, process: RunningProcess) -> None:
        self._process, self._runtime = process, process.runtime
        self._worker = process.runtime.workers.this if process.runtime else None
        # A thread of its own, so that a busy process is not taken for a lost one.
        self.database = Database(1)
        self._row = models.Process(
            id=self._worker.id if self._worker else uuid4(),
            name=self._worker.name if self._worker else node_name("web" if process.is_web else "beat"),
            pid=os.getpid(),
            release=version("skillward"),
            is_web=process.is_web,
            is_worker=bool(self._worker),
            is_scheduler=process.is_scheduler,
            started_at=clock.now(),
        )

    async def report(self, *, stopped: bool = False) -> None:
        with contextlib.suppress(DatabaseError):
            await self.database.run(self._write, stopped)
            if self._runtime and settings.REDIS_URL and not stopped:
                await self._runtime.workers.reread()

    def _write(self, stopped: bool) -> None:
        row, worker = self._row, self._worker
        if self._runtime:
            destinations = self._runtime.catalog.latest.destinations.values()
            row.variables = {name: is_set(name) for name in set().union(*(each.variables for each in destinations))}
        else:
            clock.measure()
        if row.is_web:
            row.url = settings.OWN_URL
        elif worker and not settings.PUBLIC_URL:
            adopt_web_url()
        if worker:
            row.queues, row.ticked_at = sorted(worker.queues), worker.ticked_at
            row.concurrency, row.running = worker.capacity.limit, worker.capacity.used
        row.stopping, row.stopped = self._process.stopping, stopped
        row.seen_at, row.skew_seconds = clock.now(), round(clock.skew_seconds(), 3)
        is_first = row._state.adding
        row.save()
        if is_first:
            erase_predecessors(row)

    async def _identify_redis(self) -> None:
        if self._runtime and settings.REDIS_URL:
            try:
                self._row.redis_id = await asyncio.wait_for(self._runtime.store.identify(), HEARTBEAT_SECONDS) or ""
            except TimeoutError:  # A silent Redis must not hold up the heartbeat.
                self._row.redis_id = ""

    async def report_forever(self) -> None:
        while True:
            await asyncio.gather(asyncio.sleep(HEARTBEAT_SECONDS), self._identify_redis())
            await self.report()


@contextlib.asynccontextmanager
async def heartbeats(process: RunningProcess) -> AsyncIterator[None]:
    """List this part last, so that it knows what the other parts are."""
    reporter = _Reporter(process)
    await reporter.report()
    reporting = asyncio.create_task(reporter.report_forever())
    try:
        yield
    finally:
        reporting.cancel()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(reporter.report(stopped=True), _LAST_REPORT_SECONDS)
        reporter.database.close()

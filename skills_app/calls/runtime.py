"""What one process needs to admit and run calls, on one event loop."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar, cast

from cachetools import LRUCache
from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection

from skills_app.calls.breakers import Breakers
from skills_app.calls.live import Outcome
from skills_app.calls.queue.broker import CallQueue
from skills_app.calls.queue.capacity import Backlog, Capacity
from skills_app.calls.queue.input_memory import InputMemory
from skills_app.calls.queue.leases import Leases
from skills_app.calls.queue.shadows import ShadowQueue
from skills_app.calls.queue.slots import Slots
from skills_app.calls.queue.updates import UpdateStore
from skills_app.calls.queue.waiters import Waiters
from skills_app.calls.queue.workers import WorkerDirectory
from skills_app.calls.snapshot.cache import RowCache
from skills_app.calls.snapshot.catalog import Catalog
from skills_app.calls.snapshot.entries import Snapshot
from skills_app.calls.storage.journal import Journal, LargeJournal
from skills_app.calls.storage.payloads import is_large_payload
from skills_app.calls.storage.records import check_writable
from skills_app.calls.storage.shadow_records import ShadowRecords
from skills_app.calls.throttle import RefusalThrottle
from skills_app.calls.translation import translate
from skills_app.calls.user_tokens import UserTokens
from skills_app.infra import disk
from skills_app.infra.database import Database
from skills_app.infra.outbound import Outbound
from skills_app.infra.rows import Row
from skills_app.infra.sessions import MemorySessions
from skills_app.infra.store import shared_store
from skills_app.infra.store.base import Store
from skills_app.runners.base import Pools
from skills_app.runners.mcp.over_channel import new_relay
from skills_app.runners.token_cache import TokenCache
from skills_app.stats.shadow_counts import KnownNoise

T = TypeVar("T")

_DATABASE_THREADS = 4
_MAX_SHADOWED_PAIRS = 1000
_MAX_JOB_THREADS = 3
_DISK_CHECK_SECONDS = 1
_SPAN_FLUSH_SECONDS = 2
_started: "Runtime | None" = None


class Runtime:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._background: list[asyncio.Task[None]] = []
        self.stopping = False
        self.store = shared_store()
        self.database = Database(_DATABASE_THREADS)
        # Scheduled jobs use these threads and no others, so that a call never waits for one that a job holds.
        self.job_database = Database(_job_threads())
        self.journal = Journal()
        self.large_journal = LargeJournal()
        self.rows = RowCache(self.database)
        self.catalog = Catalog(self.store, self.rows)
        self.queue = CallQueue(self.catalog)
        self.workers = WorkerDirectory(self.database, self.catalog)
        self.slots = Slots(self.store)
        self.updates = UpdateStore(self.store)
        self.waiters = Waiters(self.database, self.store, self.slots, self.updates)
        self.leases = Leases(self.journal, self.large_journal)
        self.shadow_records = ShadowRecords(self.job_database)
        self.shadows = ShadowQueue(self.workers, self.shadow_records)
        # Its keys are the ids of a staging and an active version.
        self.known_noise = LRUCache[tuple[int, int], KnownNoise](_MAX_SHADOWED_PAIRS)
        self.breakers = Breakers(self.database, self.store)
        self.throttle = RefusalThrottle(self.database, self.store)
        self.user_tokens = UserTokens()
        self.backlog = Backlog(self.database, settings.MAX_BACKLOG)
        self.waiting = Capacity(settings.MAX_WAITING)
        # Agents share the first, and skills the second. With one limit, a call could wait for its own caller.
        self.received_inputs, self.running_inputs = InputMemory(), InputMemory()
        # Limits the long polls of the list of skills. It is shared between agents, not between skills.
        self.watch_capacity = Capacity(settings.MAX_WAITING)
        # What a worker does when it drains. If this is empty, the process waits for its callers' answers instead.
        self.drain_steps: list[Callable[[], Awaitable[None]]] = []
        self.pools = _pools(self.store)
        # The refreshes that this process makes or waits for, by the connection's id and generation.
        self.refreshes: dict[tuple[int, int], asyncio.Task[Any]] = {}

    @classmethod
    async def start(cls) -> "Runtime":
        global _started
        runtime = cls()
        await runtime.catalog.read()
        watchers = runtime.catalog.poll(), runtime.waiters.watch(), runtime._watch_disk()
        renewals = runtime.leases.renew_forever(), runtime.slots.renew_forever()
        runtime._background = [asyncio.create_task(loop) for loop in (*watchers, *renewals)]
        _started = runtime
        return runtime

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Runs `work` from another thread. Never wait for it inside a transaction, which would block the journal."""
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def journal_for(self, payload: Row) -> Journal:
        return self.large_journal if is_large_payload(payload) else self.journal

    async def translate(self, user_id: str, outcome: Outcome) -> Outcome:
        if self.catalog.database_unavailable:
            return outcome
        return await translate(self.rows, user_id, outcome)

    async def readiness_checks(self) -> dict[str, bool]:
        """Runs the readiness checks. This process can serve calls if all of them are True."""
        store, database = await asyncio.gather(self.store.change_token(), self._can_write())
        checks = {"running": not self.stopping, "store": store is not None, "database": database}
        return checks | {"disk": not disk.is_full()}

    async def _can_write(self) -> bool:
        try:
            await self.catalog.reread()
            if not disk.is_full():
                await self.journal.write_or_time_out(check_writable, None)
        except DatabaseError:
            return False
        return True

    async def _watch_disk(self) -> None:
        while True:
            with contextlib.suppress(DatabaseError):
                await self.database.run(disk.check)
            await asyncio.sleep(_DISK_CHECK_SECONDS)

    async def drain(self) -> None:
        """Stops taking calls and gives the running calls time to end. Callers who are still waiting then get 202."""
        if self.stopping:
            return
        self.stopping = True
        self.catalog.wake_watchers()
        await self.shadows.close()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(settings.DRAIN_SECONDS):
                for step in self.drain_steps or [self.waiters.until_answered]:
                    await step()
                await self.leases.until_idle()
                if self.refreshes:  # A provider may have replaced a refresh token that is not stored yet.
                    await asyncio.wait(self.refreshes.values())
        await self.leases.give_up()
        self.waiters.release_all()

    async def stop(self) -> None:
        await self.drain()
        await self.leases.give_up()
        for task in (tasks := [*self._background, *self.refreshes.values()]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if self.pools.relay:
            await self.pools.relay.close()
        await self.throttle.close()
        await self.shadow_records.close()
        for part in (self.queue, self.waiters, self.breakers, self.large_journal, self.journal, self.catalog):
            await part.close()
        for pool in (self.pools.channels, self.pools.interpreters, self.pools.outbound):
            await pool.close()
        await self.store.close()
        self.database.close()
        self.job_database.close()
        if settings.EXPORTS_SPANS:
            from skills_app.metrics.spans import flush_spans

            await asyncio.to_thread(flush_spans, _SPAN_FLUSH_SECONDS)


def _job_threads() -> int:
    """Gives jobs at most half of the PostgreSQL connections that are left after the journal's and the catalog's."""
    pool = connection.settings_dict["OPTIONS"].get("pool")
    return min(_MAX_JOB_THREADS, (pool["max_size"] - 2) // 2) if pool else _MAX_JOB_THREADS


def _pools(store: Store) -> Pools:
    pools = Pools(Outbound(), TokenCache(), MemorySessions())
    if settings.REDIS_URL:
        from skills_app.infra.redis_sessions import RedisSessions
        from skills_app.infra.store.redis import RedisStore

        pools.sessions = sessions = RedisSessions(cast(RedisStore, store))
        pools.relay, pools.store = new_relay(sessions, pools), store
    return pools


def current_runtime() -> Runtime:
    if _started is None:
        raise RuntimeError("This process runs no calls. Start it with skillward up, serve or worker.")
    return _started


def current_snapshot() -> Snapshot:
    """Returns the up-to-date snapshot to code that is not on the event loop's thread."""
    runtime = current_runtime()
    return runtime.submit(runtime.catalog.current()).result()

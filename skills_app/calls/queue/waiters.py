"""Lets callers wait on the event loop for calls to end, in this process or another."""

import asyncio
import contextlib
from collections.abc import Iterator
from uuid import UUID

from django.db import Error as DatabaseError

from skills_app.calls.live import LiveCall
from skills_app.calls.queue.announcements import announced_id, announced_result, announcement_of
from skills_app.calls.queue.slots import SLOT_WANTED, Slots
from skills_app.calls.queue.updates import UPDATE_KINDS, UpdateStore
from skills_app.calls.storage.records import StoredCall, read_small_calls, with_large_outcome
from skills_app.infra.batching import Batcher
from skills_app.infra.database import Database
from skills_app.infra.store.base import Store
from skills_app.models import CallState

_POLL_SECONDS = 1
_MAX_BATCH_SIZE = 200


class Waiters:
    def __init__(self, database: Database, store: Store, slots: Slots, updates: UpdateStore) -> None:
        self._database, self._store, self._slots, self._updates = database, store, slots, updates
        self._waiting: dict[str, set[asyncio.Future[StoredCall | None]]] = {}
        self._lookups = Batcher(self._look_up, _MAX_BATCH_SIZE)
        # Large outcomes are read one at a time, on a thread of their own, so that no small one waits behind them.
        self._large_reads, self._large_lookups = Database(1), Batcher(self._look_up_large, _MAX_BATCH_SIZE)
        self._announcements = Batcher(store.announce, _MAX_BATCH_SIZE)
        self._submitters: set[asyncio.Future[StoredCall | None]] = set()
        self._closed = False

    async def result_of(self, call: LiveCall, seconds: float) -> StoredCall | None:
        """Waits for a call that was just submitted. Returns None when the time is up or this process stops."""
        future, timer = self._add(key := call.id_text, seconds)
        self._submitters.add(future)
        try:
            return await future
        finally:
            self._submitters.discard(future)
            self._remove(key, future, timer)

    @contextlib.contextmanager
    def expecting(self, call_id: UUID, seconds: float) -> Iterator[asyncio.Future[StoredCall | None]]:
        """Yields a future that gives the ended call, or None when the time is up or this process stops."""
        future, timer = self._add(key := str(call_id), seconds)
        try:
            yield future
        finally:
            self._remove(key, future, timer)

    def _add(self, key: str, seconds: float) -> tuple[asyncio.Future[StoredCall | None], asyncio.TimerHandle]:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[StoredCall | None] = loop.create_future()
        self._waiting.setdefault(key, set()).add(future)
        return future, loop.call_later(0 if self._closed else seconds, _resolve, future, None)

    def _remove(self, key: str, future: asyncio.Future[StoredCall | None], timer: asyncio.TimerHandle) -> None:
        timer.cancel()
        self._waiting[key].remove(future)
        if not self._waiting[key]:
            del self._waiting[key]

    def ended(self, stored: StoredCall) -> None:
        """Wakes the call's waiters here, or else announces it. A second waiter elsewhere is woken by `watch`'s poll."""
        if not self._deliver(stored):
            self._announcements.add(announcement_of(stored))

    def _deliver(self, stored: StoredCall) -> bool:
        futures = self._waiting.get(stored.call.id_text, set())
        if stored.outcome is None:  # The call awaits approval. Tell its submitter, and let pollers keep waiting.
            futures = futures & self._submitters
        for future in futures:
            _resolve(future, stored)
        return bool(futures)

    def _check(self, announcement: str) -> None:
        if (call_id := announced_id(announcement)) in self._waiting:
            if stored := announced_result(announcement):
                self._deliver(stored)
            else:
                self._lookups.add(call_id)
        elif call_id == SLOT_WANTED:
            self._slots.drop_shadows(announcement.partition(":")[2])
        elif call_id in UPDATE_KINDS:
            self._updates.receive(announcement)

    async def _look_up(self, call_ids: list[str]) -> None:
        with contextlib.suppress(DatabaseError):
            found, large = await self._database.run(read_small_calls, list(map(UUID, call_ids)))
            for call in large:
                self._large_lookups.add(call)
            for stored in found.values():
                if stored.outcome is not None or stored.call.state == CallState.AWAITING_APPROVAL:
                    self._deliver(stored)

    async def _look_up_large(self, calls: list[LiveCall]) -> None:
        for call in calls:
            if any(not future.done() for future in self._waiting.get(call.id_text, ())):
                with contextlib.suppress(DatabaseError):
                    self._deliver(await self._large_reads.run(with_large_outcome, call))

    async def read(self, call_id: UUID) -> StoredCall | None:
        """Reads a call as it is now."""
        found, large = await self._database.run(read_small_calls, [call_id])
        return await self._large_reads.run(with_large_outcome, large[0]) if large else found.get(call_id)

    async def watch(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._store.listen(self._check))
            earlier: set[str] = set()
            while True:
                await asyncio.sleep(_POLL_SECONDS)
                for call_id in earlier:
                    self._check(call_id)
                earlier = set(self._waiting)

    async def until_answered(self) -> None:
        """Waits until the callers who submitted a call here are answered. Pollers can ask another process instead."""
        while unanswered := [future for future in self._submitters if not future.done()]:
            await asyncio.wait(unanswered)

    def release_submitter(self, call_id: str) -> None:
        """Ends the wait of `result_of` early."""
        for future in self._waiting.get(call_id, set()) & self._submitters:
            _resolve(future, None)

    def release_all(self) -> None:
        self._closed = True
        for futures in self._waiting.values():
            for future in futures:
                _resolve(future, None)

    async def close(self) -> None:
        await self._announcements.flush(2)
        self._large_reads.close()


def _resolve(future: asyncio.Future[StoredCall | None], stored: StoredCall | None) -> None:
    if not future.done():
        future.set_result(stored)

"""Tracks the calls that this process is running, and renews their leases."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any, TypeVar

from django.conf import settings
from django.db import Error as DatabaseError

from skills_app.calls.live import LiveCall
from skills_app.calls.storage.journal import Journal, LargeJournal
from skills_app.calls.storage.records import give_up_leases, renew_leases

T = TypeVar("T")


class Leases:
    def __init__(self, journal: Journal, large_journal: LargeJournal) -> None:
        self._journal, self._large_journal = journal, large_journal
        self._running: dict[asyncio.Task[Any], LiveCall] = {}

    def hold(self, call: LiveCall, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running[task] = call
        task.add_done_callback(self._running.pop)
        return task

    async def renew_forever(self) -> None:
        while True:
            await asyncio.sleep(settings.LEASE_SECONDS / 3)
            running = [each for each in self._running.items() if not self._large_journal.is_finishing(each[1])]
            renewals = (self._journal.write(renew_leases, call) for _, call in running)
            results = await asyncio.gather(*renewals, return_exceptions=True)
            for (task, call), held in zip(running, results, strict=True):
                if held is False and call.ended_at is None:
                    task.cancel()

    async def until_idle(self) -> None:
        while self._running:
            await asyncio.wait(self._running)

    async def give_up(self) -> None:
        """Cancels the calls that are still running and ends their leases, so that the sweeper takes them over."""
        unfinished = dict(self._running)
        for task in unfinished:
            task.cancel()
        with contextlib.suppress(DatabaseError):
            writes = [self._journal.write_or_time_out(give_up_leases, call) for call in unfinished.values()]
            await asyncio.gather(*writes)

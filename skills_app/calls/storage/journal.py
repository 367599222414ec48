"""One writer thread that commits the writes of many calls together, and wakes each caller after the commit."""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from django.db import OperationalError, connection, transaction

from skills_app.calls.errors import DATABASE_UNAVAILABLE
from skills_app.infra import disk
from skills_app.infra.batching import Batcher
from skills_app.infra.database import checkpointing_afterwards, drop_broken_connections, writers_turn
from skills_app.infra.rows import deferring, send_deferred
from skills_app.infra.threads import Threads

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

_MAX_GROUP_SIZE = 200
_TIMEOUT_SECONDS = 4
_MAX_REST_SECONDS = 0.1

# Keeps the event loop from withdrawing a write at the same moment as the writer thread begins to commit it.
_withdrawal_lock = threading.Lock()


class InDoubtError(OperationalError):
    """The database was lost during the commit, so the write may or may not be there."""


class _WithdrawnError(Exception):
    pass


@dataclass(slots=True)
class _PendingWrite:
    write: Callable[[list[Any]], list[Any]]
    item: Any
    future: asyncio.Future[Any]
    has_deadline: bool = False
    result: Any = None
    error: Exception | None = None
    withdrawn: bool = False
    maybe_committed: bool = False


class Journal:
    def __init__(self, max_group_size: int = _MAX_GROUP_SIZE) -> None:
        self._loop = asyncio.get_running_loop()
        self._writer = Threads(1, "journal")
        self._groups = Batcher(self._commit_group, max_group_size, waits_for_more=True)

    def write(self, write: Callable[[list[ItemT]], list[ResultT]], item: ItemT) -> asyncio.Future[ResultT]:
        """Queues `item`. The function `write` gets all the items queued with it, and returns a result for each.

        `write` must be safe to run twice, since a commit whose result is unknown is tried again.
        """
        self._groups.add(entry := _PendingWrite(write, item, self._loop.create_future()))
        return entry.future

    async def write_or_time_out(self, write: Callable[[list[ItemT]], list[ResultT]], item: ItemT) -> ResultT:
        """Writes, but gives up after a few seconds. Any error except InDoubtError means the write is never made."""
        if disk.is_full():
            raise OperationalError  # The room that is left is for the calls that were accepted.
        self._groups.add(entry := _PendingWrite(write, item, self._loop.create_future(), has_deadline=True))
        timer = self._loop.call_later(_TIMEOUT_SECONDS, _withdraw, entry)
        try:
            return await entry.future
        except DATABASE_UNAVAILABLE as error:
            raise InDoubtError if entry.maybe_committed else error from None
        finally:
            timer.cancel()

    async def _commit_group(self, group: list[_PendingWrite]) -> None:
        await self._writer.run(self._commit_on_writer, group)
        for entry in group:
            if entry.future.done():
                continue
            if entry.error:
                entry.future.set_exception(entry.error)
            else:
                entry.future.set_result(entry.result)

    def _commit_on_writer(self, group: list[_PendingWrite]) -> None:
        _commit_or_split(group)

    async def close(self) -> None:
        await self._groups.flush(5)
        self._writer.run(lambda: connection.close())
        self._writer.close()


class LargeJournal(Journal):
    """Commits large payloads one by one, on a thread of its own. In a group, each would delay all the other calls."""

    def __init__(self) -> None:
        super().__init__(max_group_size=1)
        self._item: Any = None

    def is_finishing(self, call: object) -> bool:
        """Returns whether this call's outcome is being committed. Any other write to its row would have to wait."""
        return isinstance(self._item, tuple) and self._item[0] is call

    async def _commit_group(self, group: list[_PendingWrite]) -> None:
        began, self._item = time.monotonic(), group[0].item
        await super()._commit_group(group)
        self._item = None
        if connection.vendor == "sqlite":
            # SQLite has one writer at a time, and those that wait for their turn only look now and then.
            await asyncio.sleep(min(time.monotonic() - began, _MAX_REST_SECONDS))
        else:
            self._writer.run(lambda: connection.close())  # This returns the connection to the pool.

    def _commit_on_writer(self, group: list[_PendingWrite]) -> None:
        with checkpointing_afterwards():
            _commit_or_split(group)


def _withdraw(entry: _PendingWrite) -> None:
    with _withdrawal_lock:
        entry.withdrawn = True
    if not entry.future.done():
        entry.future.set_exception(OperationalError())


def _commit_or_split(group: list[_PendingWrite]) -> None:
    if _commit(group) is None:
        return
    # Retry one by one, so that a bad entry fails alone. If the database is unavailable, the rest fail at once.
    outage = None
    for entry in group:
        entry.error = outage or _commit([entry])
        if isinstance(entry.error, DATABASE_UNAVAILABLE):
            outage = entry.error


def _commit(group: list[_PendingWrite]) -> Exception | None:
    wanted = [entry for entry in group if not entry.withdrawn]
    by_kind = defaultdict(list)
    for entry in wanted:
        by_kind[entry.write].append(entry)
    if not wanted:
        return None
    try:
        with writers_turn(), deferring(), transaction.atomic():
            for write, entries in by_kind.items():
                for entry, result in zip(entries, write([entry.item for entry in entries]), strict=True):
                    entry.result = result
            if any(entry.has_deadline for entry in wanted):
                send_deferred()  # Until the commit begins, a write that hangs can be withdrawn for certain.
            _begin_commit(wanted)
    except _WithdrawnError:
        return _commit(group)
    except Exception as error:
        disk.note_failure(error)
        drop_broken_connections()
        if connection.vendor == "sqlite":
            for entry in wanted:
                entry.maybe_committed = False  # SQLite has no network to lose, so the commit certainly failed.
        return error
    return None


def _begin_commit(entries: list[_PendingWrite]) -> None:
    with _withdrawal_lock:
        if any(entry.withdrawn for entry in entries):
            raise _WithdrawnError
        for entry in entries:
            entry.maybe_committed = True

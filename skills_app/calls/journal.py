"""One writer thread that commits the call path's writes in groups, and releases each caller after the commit."""

import asyncio
import queue
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from django.db import InterfaceError, OperationalError, connection, transaction

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_IN_A_GROUP = 200


@dataclass
class _Entry:
    write: Callable[[list[Any]], list[Any]]
    item: Any
    future: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None


class Journal:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._queue: queue.SimpleQueue[_Entry | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="journal", daemon=True)
        self._thread.start()

    def write(self, write: Callable[[list[Item]], list[Result]], item: Item) -> asyncio.Future[Result]:
        """`write` takes all of a group's items of its kind at once, and gives a result for each."""
        future = self._loop.create_future()
        self._queue.put(_Entry(write, item, future))
        return future

    async def close(self) -> None:
        self._queue.put(None)
        await asyncio.to_thread(self._thread.join, 5)

    def _run(self) -> None:
        closing = False
        while not closing:
            taken = [self._queue.get()]
            while len(taken) < _MOST_IN_A_GROUP and not self._queue.empty():
                taken.append(self._queue.get())
            group = [entry for entry in taken if entry is not None]
            closing = len(group) < len(taken)
            if group:
                _commit_or_blame(group)
                self._loop.call_soon_threadsafe(_release, group)
        connection.close()


def _commit_or_blame(group: list[_Entry]) -> None:
    if _commit(group) is None:
        return
    # One by one, so that a bad entry fails alone. If the database itself is away, the rest need not wait to hear it.
    outage = None
    for entry in group:
        entry.error = outage or _commit([entry])
        if isinstance(entry.error, OperationalError | InterfaceError):
            outage = entry.error


def _commit(group: list[_Entry]) -> Exception | None:
    by_kind = defaultdict(list)
    for entry in group:
        by_kind[entry.write].append(entry)
    try:
        with transaction.atomic():
            for write, entries in by_kind.items():
                for entry, result in zip(entries, write([entry.item for entry in entries]), strict=True):
                    entry.result = result
    except Exception as error:
        connection.close()
        return error
    return None


def _release(group: list[_Entry]) -> None:
    for entry in group:
        if entry.future.done():
            continue
        if entry.error:
            entry.future.set_exception(entry.error)
        else:
            entry.future.set_result(entry.result)

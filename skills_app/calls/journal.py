"""One writer thread that commits the call path's writes in groups, and releases each caller after the commit."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from django.db import InterfaceError, OperationalError, connection, transaction

from skills_app.infra.batching import Batcher

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_IN_A_GROUP = 200


@dataclass(slots=True)
class _Entry:
    write: Callable[[list[Any]], list[Any]]
    item: Any
    future: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None


class Journal:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="journal")
        self._groups = Batcher(self._commit_group, _MOST_IN_A_GROUP)

    def write(self, write: Callable[[list[Item]], list[Result]], item: Item) -> asyncio.Future[Result]:
        """`write` takes all of a group's items of its kind at once, and gives a result for each."""
        future = self._loop.create_future()
        self._groups.add(_Entry(write, item, future))
        return future

    async def _commit_group(self, group: list[_Entry]) -> None:
        await self._loop.run_in_executor(self._writer, _commit_or_blame, group)
        _release(group)
        # Those just released get their turn first, so that their next writes can share a group.
        await asyncio.sleep(0)

    async def close(self) -> None:
        await self._groups.flush(5)
        self._writer.submit(lambda: connection.close())
        self._writer.shutdown(wait=False)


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

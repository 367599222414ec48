"""Runs ORM code on threads for the event loop. Apart from the journal, async code reaches the ORM only this way."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from django.db import Error, OperationalError, connection

from skills_app.infra import disk
from skills_app.infra.threads import Threads

T = TypeVar("T")

_LONG_TRANSACTION_SECONDS = 0.025
_sqlite_writer = threading.Lock()


class Database:
    def __init__(self, threads: int, *, keeps_connections: bool = False) -> None:
        """With `keeps_connections`, threads never return their connections, so a busy admin cannot make them wait."""
        self._threads = Threads(threads, "database")
        self._keeps_connections = keeps_connections

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Runs `function` on a thread. It must not return a lazy queryset, which would query from the event loop."""
        return await self._threads.run(self._run, function, arguments)

    async def run_steps(self, steps: Iterator[None], is_stopping: Callable[[], bool]) -> None:
        """Runs a generator up to each `yield` in turn, on any thread. So no query may stay open across a `yield`."""
        while not is_stopping():
            if (pause := await self.run(_step, steps)) is None:
                return
            await asyncio.sleep(pause)

    def _run(self, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        try:
            return function(*arguments)
        except OperationalError as error:
            disk.note_failure(error)
            raise
        finally:
            # Closing returns a connection to the pool. SQLite's stays open, as opening costs more than most queries.
            if connection.errors_occurred:
                drop_broken_connections()
            elif connection.vendor != "sqlite" and not self._keeps_connections:
                connection.close()

    def close(self) -> None:
        self._threads.close()


def run_steps_now(steps: Iterator[None]) -> None:
    """Does what `Database.run_steps` does, on this thread."""
    while (pause := _step(steps)) is not None:
        time.sleep(pause)


def _step(steps: Iterator[None]) -> float | None:
    """Runs one step, and returns how long to pause. Returns None after the last step."""
    started = time.monotonic()
    try:
        next(steps)
    except StopIteration:
        return None
    # SQLite has no queue for its write lock. A writer that waits only tries again, so the lock must often be free.
    return time.monotonic() - started if connection.vendor == "sqlite" else 0


def drop_broken_connections() -> None:
    """Closes this connection and checks the pool, whose idle connections are also broken after a database restart."""
    connection.close()
    connection.errors_occurred = False
    if pool := getattr(connection, "pool", None):
        pool.check()


@contextlib.contextmanager
def writers_turn() -> Iterator[None]:
    """Wrap a frequent transaction in it. SQLite's own lock is polled, so each wait for that one lasts far too long."""
    is_needed = connection.vendor == "sqlite" and not connection.in_atomic_block
    with _sqlite_writer if is_needed else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def checkpointing_afterwards() -> Iterator[None]:
    """Wrap a large transaction in it. SQLite would copy its log as part of the commit, while other writers wait.

    What a short transaction has written is left for the next commit of another connection to copy.
    """
    _try_pragma("wal_autocheckpoint=0")
    began = time.monotonic()
    yield
    if time.monotonic() - began > _LONG_TRANSACTION_SECONDS:
        _try_pragma("wal_checkpoint(PASSIVE)")


def _try_pragma(pragma: str) -> None:
    if connection.vendor == "sqlite":
        with contextlib.suppress(Error), connection.cursor() as cursor:
            cursor.execute(f"PRAGMA {pragma}")

"""The event loop's only way to the ORM, apart from the journal."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from django.db import connection

T = TypeVar("T")


class Database:
    def __init__(self, threads: int, *, keeps_connections: bool = False) -> None:
        """One that keeps its connections never waits for the pool, however busy the admin is."""
        self._executor = ThreadPoolExecutor(threads, thread_name_prefix="database")
        self._keeps_connections = keeps_connections

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """`function` returns plain values, since a lazy one would query from the loop."""
        return await asyncio.get_running_loop().run_in_executor(self._executor, self._run, function, arguments)

    def _run(self, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        try:
            return function(*arguments)
        finally:
            # Closing returns a pooled connection; SQLite's is kept, because opening one costs more than most queries.
            if connection.errors_occurred:
                drop_broken_connections()
            elif connection.vendor != "sqlite" and not self._keeps_connections:
                connection.close()

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)


def drop_broken_connections() -> None:
    """After a restart the pool's idle connections are broken too, and each would fail one more caller."""
    connection.close()
    connection.errors_occurred = False
    if pool := getattr(connection, "pool", None):
        pool.check()

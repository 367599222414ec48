"""The event loop's only way to the ORM, apart from the journal."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from django.db import connection

T = TypeVar("T")


class Database:
    def __init__(self, threads: int) -> None:
        self._executor = ThreadPoolExecutor(threads, thread_name_prefix="database")

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """`function` returns plain values, since a lazy one would query from the loop."""
        return await asyncio.get_running_loop().run_in_executor(self._executor, _run, function, arguments)

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)


def _run(function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    try:
        return function(*arguments)
    finally:
        # Closing returns a pooled connection; SQLite's is kept, because opening one costs more than most queries.
        if connection.errors_occurred or connection.vendor != "sqlite":
            connection.close()

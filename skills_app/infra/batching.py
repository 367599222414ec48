import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")

# A batch stops growing after this many event loop iterations with no added item. An idle loop takes microseconds.
_MAX_IDLE_TICKS = 8
_MAX_WAIT_SECONDS = 0.02
# Waiting for more than this many would save little. It would make all calls move in step, and then all be idle at once.
_ENOUGH_ITEMS = 32


class Batcher(Generic[T]):
    """Passes items to `handle` in batches. Each batch holds the items that arrived while the previous one ran."""

    def __init__(
        self, handle: Callable[[list[T]], Awaitable[None]], max_size: int, *, waits_for_more: bool = False
    ) -> None:
        """With `waits_for_more`, each batch first waits briefly for more items. Use it where any batch is costly."""
        self._handle, self._max_size, self._waits_for_more = handle, max_size, waits_for_more
        self._pending: list[T] = []
        self._task: asyncio.Task[None] | None = None

    def add(self, item: T) -> None:
        self._pending.append(item)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())

    async def _drain(self) -> None:
        while self._pending:
            if self._waits_for_more:
                await self._gather()
            batch, self._pending = self._pending[: self._max_size], self._pending[self._max_size :]
            await self._handle(batch)

    async def _gather(self) -> None:
        idle, until, enough = 0, time.monotonic() + _MAX_WAIT_SECONDS, min(self._max_size, _ENOUGH_ITEMS)
        while idle < _MAX_IDLE_TICKS and (count := len(self._pending)) < enough and time.monotonic() < until:
            await asyncio.sleep(0)
            idle = idle + 1 if len(self._pending) == count else 0

    async def flush(self, timeout_seconds: float) -> None:
        if self._task:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._task, timeout_seconds)

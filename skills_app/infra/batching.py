import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")

# Turns of the loop with nothing added. An idle loop takes them in microseconds.
_QUIET_TURNS = 8
_MAX_GATHERING_SECONDS = 0.02


class Batcher(Generic[T]):
    """Hands items on in batches: each holds what arrived while the one before it was being handled."""

    def __init__(self, handle: Callable[[list[T]], Awaitable[None]], most: int, *, gathers: bool = False) -> None:
        """One that gathers lets a busy loop add more first, for batches that cost much however small they are."""
        self._handle, self._most, self._gathers = handle, most, gathers
        self._pending: list[T] = []
        self._task: asyncio.Task[None] | None = None

    def add(self, item: T) -> None:
        self._pending.append(item)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())

    async def _drain(self) -> None:
        while self._pending:
            if self._gathers:
                await self._gather()
            batch, self._pending = self._pending[: self._most], self._pending[self._most :]
            await self._handle(batch)

    async def _gather(self) -> None:
        quiet, until = 0, time.monotonic() + _MAX_GATHERING_SECONDS
        while quiet < _QUIET_TURNS and (count := len(self._pending)) < self._most and time.monotonic() < until:
            await asyncio.sleep(0)
            quiet = quiet + 1 if len(self._pending) == count else 0

    async def flush(self, timeout_seconds: float) -> None:
        if self._task:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._task, timeout_seconds)

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Batcher(Generic[T]):
    """Hands items on in batches: each holds what arrived while the one before it was being handled."""

    def __init__(self, handle: Callable[[list[T]], Awaitable[None]], most: int) -> None:
        self._handle, self._most = handle, most
        self._pending: list[T] = []
        self._task: asyncio.Task[None] | None = None

    def add(self, item: T) -> None:
        self._pending.append(item)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())

    async def _drain(self) -> None:
        while self._pending:
            batch, self._pending = self._pending[: self._most], self._pending[self._most :]
            await self._handle(batch)

    async def flush(self, timeout_seconds: float) -> None:
        if self._task:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._task, timeout_seconds)

"""Threads that run blocking functions for the event loop."""

import asyncio
import atexit
import contextlib
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_Work = tuple[asyncio.Future[Any], Callable[..., Any], tuple[Any, ...]]


class Threads:
    """It does the job of `run_in_executor`, whose second future and locks cost a call more than its query does."""

    def __init__(self, count: int, name: str) -> None:
        self._queue = SimpleQueue[_Work | None]()
        self._threads = [threading.Thread(target=self._work, name=name, daemon=True) for _ in range(count)]
        for thread in self._threads:
            thread.start()
        atexit.register(self._finish)

    def run(self, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        """If the future is cancelled before a thread takes the function, the function is not run."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._queue.put((future, function, arguments))
        return future

    def close(self) -> None:
        """Ends the threads once they have run what is waiting."""
        for _ in self._threads:
            self._queue.put(None)

    def _finish(self) -> None:
        self.close()
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while work := self._queue.get():
            _perform(*work)
            del work  # It may hold a large payload, which must not stay until the next work comes.


def _perform(future: asyncio.Future[T], function: Callable[..., T], arguments: tuple[Any, ...]) -> None:
    if future.cancelled():
        return
    result, error = None, None
    try:
        result = function(*arguments)
    except BaseException as raised:
        error = raised
    with contextlib.suppress(RuntimeError):  # The loop has been closed.
        future.get_loop().call_soon_threadsafe(_resolve, future, result, error)


def _resolve(future: asyncio.Future[Any], result: Any, error: BaseException | None) -> None:
    if not future.cancelled():
        future.set_exception(error) if error else future.set_result(result)

"""Works on large payloads away from the event loop, one at a time, so that small calls do not wait for them.

Parsed JSON takes about ten times the memory of its text. So work on a parsed value always goes first, and a text is
parsed only when no such work is waiting.
"""

import asyncio
import contextlib
import ctypes
import gc
import itertools
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

from msgspec import Raw

from skills_app.formats.pauses import begin_burst, give_way

T = TypeVar("T")

# Anything smaller takes a few milliseconds at most, and stays on the event loop.
LARGE_BYTES = 64 * 1024
_BYTES_A_MEMBER = 12
# A text lets smaller ones that come later go first, for this long for each of its bytes.
_SECONDS_A_BYTE = 1e-6
_IDLE_SECONDS = 2


class _Task(NamedTuple):
    # This is 0 for work on a parsed value.
    due: float
    number: int
    work: Callable[[], Any]
    future: Future[Any]
    # Set when the caller has had the result, and so has queued any work that follows from it.
    is_handed_over: threading.Event


_tasks = queue.PriorityQueue[_Task]()
_numbers = itertools.count()


def is_large(value: Any) -> bool:
    """Estimates whether a value's JSON is large. It reads no more of the value than it needs to."""
    if type(value) is bytes:
        return len(value) >= LARGE_BYTES
    pending, size = [value], 0
    for item in pending:
        if isinstance(item, (str, bytes, Raw)):
            size += len(item)
        elif isinstance(item, (dict, list)):
            if (size := size + _BYTES_A_MEMBER * len(item)) >= LARGE_BYTES:
                return True
            pending += item.values() if isinstance(item, dict) else item
    return size >= LARGE_BYTES


async def parse(size: int, function: Callable[..., T], *arguments: Any) -> T:
    """Calls a function that parses a text of `size` bytes. If the text is large, it waits for its turn."""
    if size < LARGE_BYTES:
        return function(*arguments)
    return await _on_the_thread(time.monotonic() + size * _SECONDS_A_BYTE, partial(function, *arguments))


async def process(value: Any, function: Callable[..., T], *arguments: Any) -> T:
    """Calls a function whose cost grows with the size of `value`."""
    return await run(function, *arguments) if is_large(value) else function(*arguments)


async def run(function: Callable[..., T], *arguments: Any) -> T:
    """Calls a function that works on a value which is known to be large."""
    return await _on_the_thread(0, partial(function, *arguments))


async def _on_the_thread(due: float, work: Callable[[], T]) -> T:
    _start_thread()
    loop, future, is_handed_over = asyncio.get_running_loop(), Future[T](), threading.Event()
    _tasks.put(_Task(due, next(_numbers), work, future, is_handed_over))
    try:
        return await asyncio.wrap_future(future)
    finally:
        loop.call_soon(is_handed_over.set)


@cache
def _start_thread() -> None:
    threading.Thread(target=_work_forever, name="large-payloads", daemon=True).start()


def _work_forever() -> None:
    while True:
        _perform(_tasks.get())
        with contextlib.suppress(queue.Empty):
            while True:
                _perform(_tasks.get(timeout=_IDLE_SECONDS))
        return_memory()


def _perform(task: _Task) -> None:
    # The collector would walk a parsed value again and again, and JSON has no cycles for it to find. A value that
    # has just been parsed is usually freed by the next task, so the collector stays off until then.
    gc.disable()
    begin_burst()
    if task.future.set_running_or_notify_cancel():
        try:
            task.future.set_result(task.work())
        except BaseException as error:
            task.future.set_exception(error)
        task.is_handed_over.wait(_IDLE_SECONDS)
    is_followed_up = task.due > 0 and not _tasks.empty() and _tasks.queue[0].due == 0
    del task
    if not is_followed_up:
        gc.enable()
    give_way()


def return_memory() -> None:
    """Gives freed memory back to the system. glibc would keep it, and other C libraries have no such function."""
    gc.collect()
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)

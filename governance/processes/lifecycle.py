"""Starts a process's parts in order, and stops them in reverse on SIGTERM."""

import asyncio
import contextlib
import gc
import multiprocessing
import resource
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path

import uvloop
from django.conf import settings

from governance.home import StartupError
from skills_app.calls.runtime import Runtime

_HEARTBEAT_SECONDS = 2
_OPEN_FILES = 10_240


class Process:
    def __init__(self) -> None:
        self.runtime: Runtime | None = None
        self.failure = ""
        self._loop = asyncio.get_running_loop()
        self._stop = asyncio.Event()
        self._stopping = False

    def stop(self) -> None:
        """From any thread."""
        self._stopping = True
        self._loop.call_soon_threadsafe(self._stop.set)

    def lost(self, part: str) -> None:
        """A process that has lost a part ends, so that its supervisor can start a whole one."""
        if not self._stopping:
            self.failure = f"The {part} stopped unexpectedly."
            self.stop()

    async def wait(self) -> None:
        while not self._stop.is_set():
            if settings.HEARTBEAT_PATH and (self.runtime is None or all((await self.runtime.checks()).values())):
                try:
                    await asyncio.to_thread(Path(settings.HEARTBEAT_PATH).touch)
                except OSError as error:
                    self.failure = f"SKILLWARD_HEARTBEAT_PATH cannot be written: {error.strerror}."
                    self.stop()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stop.wait(), _HEARTBEAT_SECONDS)


Part = Callable[[Process], AbstractAsyncContextManager[None]]


@contextlib.asynccontextmanager
async def call_runtime(process: Process) -> AsyncIterator[None]:
    process.runtime = await Runtime.start()
    try:
        yield
    finally:
        await process.runtime.stop()


def run(*parts: Part, when_ready: Callable[[], None]) -> None:
    import governance.celery  # noqa: F401  Every process sends or takes tasks.

    _allow_many_sockets()
    if failure := uvloop.run(_run(parts, when_ready)):
        raise StartupError(failure)


def _allow_many_sockets() -> None:
    """A login's usual limit on open files is lower than the calls that one process may hold."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


async def _run(parts: tuple[Part, ...], when_ready: Callable[[], None]) -> str:
    process, loop = Process(), asyncio.get_running_loop()
    # Under `manage.py runserver`, Django's reloader has the main thread and its signals.
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, process.stop)
    if parent := multiprocessing.parent_process():
        threading.Thread(target=_stop_after, args=(parent, process), daemon=True).start()
    async with AsyncExitStack() as stack:
        for part in parts:
            await stack.enter_async_context(part(process))
        # What was imported lives for ever, and a call's own objects die young, so most collections would find nothing.
        gc.freeze()
        gc.set_threshold(20_000)
        # A call needs the GIL some thirty times, and would wait 5 ms for each while a job or a page is at work.
        sys.setswitchinterval(0.0005)
        when_ready()
        await process.wait()
        if process.runtime:
            await process.runtime.drain()
    return process.failure


def _stop_after(parent: multiprocessing.process.BaseProcess, process: Process) -> None:
    parent.join()
    process.stop()

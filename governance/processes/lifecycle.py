"""Starts a process's parts in order, and stops them in reverse on SIGTERM. A part is an async context manager."""

import asyncio
import contextlib
import gc
import multiprocessing
import os
import resource
import signal
import socket
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path

import uvloop
from django.conf import settings

from governance.home import StartupError
from skills_app.calls.runtime import Runtime
from skills_app.infra.disk import is_out_of_space

_HEARTBEAT_SECONDS = 2
_OPEN_FILES = 10_240


class RunningProcess:
    def __init__(self) -> None:
        self.runtime: Runtime | None = None
        self.failure = ""
        self.is_web = self.is_scheduler = self.stopping = False
        self._loop = asyncio.get_running_loop()
        self._stop = asyncio.Event()

    def stop(self) -> None:
        """Asks the process to stop. Any thread may call this."""
        self.stopping = True
        self._loop.call_soon_threadsafe(self._stop.set)

    def part_ended(self, part: str) -> None:
        """Stops the process with a failure if a part ends unexpectedly, so that its supervisor can restart it."""
        if not self.stopping:
            self.failure = f"The {part} stopped unexpectedly."
            self.stop()

    async def _is_healthy(self) -> bool:
        """A full disk does not count, because a restart would lose the results that wait in memory for room."""
        checks = await self.runtime.readiness_checks() if self.runtime else {}
        return all(passed for name, passed in checks.items() if name != "disk")

    async def wait(self) -> None:
        """Waits for `stop`. Meanwhile touches the heartbeat file, if one is set, while the health checks pass."""
        while not self._stop.is_set():
            if settings.HEARTBEAT_PATH and await self._is_healthy():
                try:
                    await asyncio.to_thread(Path(settings.HEARTBEAT_PATH).touch)
                except OSError as error:
                    if not is_out_of_space(error):
                        self.failure = f"SKILLWARD_HEARTBEAT_PATH cannot be written: {error.strerror}."
                        self.stop()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stop.wait(), _HEARTBEAT_SECONDS)


Part = Callable[[RunningProcess], AbstractAsyncContextManager[None]]


def node_name(command: str) -> str:
    """Returns a name that no other process on this host has, as Celery's remote control needs."""
    return f"{command}-{os.getpid()}@{socket.gethostname()}"


@contextlib.asynccontextmanager
async def call_runtime(process: RunningProcess) -> AsyncIterator[None]:
    process.runtime = await Runtime.start()
    try:
        yield
    finally:
        await process.runtime.stop()


def run(*parts: Part, when_ready: Callable[[], None]) -> None:
    import governance.celery  # noqa: F401  Configures the Celery app, which every process uses.

    _raise_open_file_limit()
    if failure := uvloop.run(_run(parts, when_ready)):
        raise StartupError(failure)


def _raise_open_file_limit() -> None:
    """Raises the soft limit, because the usual default allows fewer sockets than one process's calls may need."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


async def _run(parts: tuple[Part, ...], when_ready: Callable[[], None]) -> str:
    process, loop = RunningProcess(), asyncio.get_running_loop()
    # Under `celery` and `manage.py runserver`, that command owns the main thread and handles the signals.
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, process.stop)
    if parent := multiprocessing.parent_process():
        threading.Thread(target=_stop_with_parent, args=(parent, process), daemon=True).start()
    async with AsyncExitStack() as stack:
        for part in parts:
            await stack.enter_async_context(part(process))
        # Collect garbage less often: imported objects live for ever, and a call's objects are short-lived.
        gc.freeze()
        gc.set_threshold(20_000)
        # A call takes the GIL about 30 times. By default it would wait 5 ms each time while a job or a page runs.
        sys.setswitchinterval(0.0005)
        when_ready()
        await process.wait()
        if process.runtime:
            await process.runtime.drain()
    return process.failure


def _stop_with_parent(parent: multiprocessing.process.BaseProcess, process: RunningProcess) -> None:
    parent.join()
    process.stop()

"""Celery's workers and scheduler, as threads beside the event loop."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Callable

from celery import beat
from celery.worker import state

from governance.celery import app
from governance.processes.lifecycle import Process
from skills_app.calls.queue import CALLS_QUEUE, JOBS_QUEUE

_JOIN_SECONDS = 0.2


def _start(process: Process, name: str, work: Callable[[], None]) -> threading.Thread:
    def run() -> None:
        try:
            work()
        finally:
            process.lost(name)

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread


@contextlib.asynccontextmanager
async def workers(process: Process) -> AsyncIterator[None]:
    """A consumer for each queue, so that a worker full of calls still runs the scheduled jobs."""
    threads = []
    for queue in (CALLS_QUEUE, JOBS_QUEUE):
        # A consumer takes its queues from its app, so each has its own.
        own = type(app)(queue, fixups=[], set_as_current=False, changes=dict(app.conf.changes))
        controller = own.WorkController(
            pool_cls="solo",
            concurrency=1,
            queues=[queue],
            use_eventloop=False,
            without_heartbeat=True,
            without_mingle=True,
            without_gossip=True,
        )
        threads.append(_start(process, f"worker for {queue}", controller.start))
    try:
        yield
    finally:
        # A controller's own stop() hangs when it is called from another thread.
        state.should_stop = 0
        for thread in threads:
            await asyncio.to_thread(thread.join, _JOIN_SECONDS)


@contextlib.asynccontextmanager
async def scheduler(process: Process) -> AsyncIterator[None]:
    service = beat.Service(app, max_interval=1, scheduler_cls=beat.Scheduler)
    _start(process, "scheduler", service.start)
    try:
        yield
    finally:
        service.stop()

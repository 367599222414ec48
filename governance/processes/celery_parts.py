"""Runs Celery's workers and scheduler as threads beside the event loop."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import AsyncIterator, Callable
from typing import Any

from celery import beat
from celery.worker import state
from celery.worker.consumer import Consumer

from governance.celery import app
from governance.processes.lifecycle import Process
from skills_app.calls.queue.broker import CALLS_QUEUE, JOBS_QUEUE
from skills_app.calls.runtime import current_runtime
from skills_app.tasks import dispatcher

logger = logging.getLogger(__name__)

_JOIN_SECONDS = 0.2
_LAST_READ_SECONDS = 5
_RECONNECT_SECONDS = 0.5


class _Consumer(Consumer):
    def ensure_connected(self, conn: Any) -> Any:
        """Reconnects at a short, fixed interval. Celery's backoff could delay calls for 30 s after Redis is back."""
        intervals = {"interval_start": _RECONNECT_SECONDS, "interval_step": 0, "interval_max": _RECONNECT_SECONDS}
        self.first_connection_attempt = False
        return conn.ensure_connection(callback=state.maybe_shutdown, **intervals)


class _Scheduler(beat.Scheduler):
    """A scheduler that skips a job when the broker is unavailable, and logs each outage only once."""

    producer = None
    _failing = False

    def apply_entry(self, entry: Any, producer: Any = None) -> None:
        try:
            self.app.send_task(entry.task, ignore_result=True, **entry.options)
        except Exception as error:
            if not self._failing:
                logger.warning("Scheduled jobs wait for the broker (%s).", type(error).__name__)
            self._failing = True
        else:
            self._failing = False


def _start_thread(process: Process, name: str, work: Callable[[], None]) -> threading.Thread:
    def run() -> None:
        try:
            work()
        finally:
            process.part_ended(name)

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread


def _stop_consumers() -> None:
    # WorkController.stop() hangs when called from another thread. This flag takes an exit code, so 0 means stop.
    state.should_stop = 0


@contextlib.asynccontextmanager
async def workers(process: Process) -> AsyncIterator[None]:
    """Runs one consumer for each queue, so that scheduled jobs never wait behind calls."""

    async def drain() -> None:
        _stop_consumers()
        await dispatcher().drain(lambda: asyncio.to_thread(threads[0].join, _LAST_READ_SECONDS))

    current_runtime().drain_steps.append(drain)
    dispatcher()
    threads: list[threading.Thread] = []
    for queue in (CALLS_QUEUE, JOBS_QUEUE):
        # A consumer reads its list of queues from its Celery app, so each consumer needs a separate app.
        queue_app = type(app)(queue, fixups=[], set_as_current=False, changes=dict(app.conf.changes))
        controller = queue_app.WorkController(
            pool_cls="solo",
            consumer_cls=_Consumer,
            concurrency=1,
            queues=[queue],
            use_eventloop=False,
            without_heartbeat=True,
            without_mingle=True,
            without_gossip=True,
        )
        threads.append(_start_thread(process, f"worker for {queue}", controller.start))
    try:
        yield
    finally:
        _stop_consumers()
        for thread in threads:
            await asyncio.to_thread(thread.join, _JOIN_SECONDS)


@contextlib.asynccontextmanager
async def scheduler(process: Process) -> AsyncIterator[None]:
    service = beat.Service(app, max_interval=1, scheduler_cls=_Scheduler)
    _start_thread(process, "scheduler", service.start)
    try:
        yield
    finally:
        service.stop()

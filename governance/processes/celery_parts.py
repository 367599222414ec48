"""Celery's worker and scheduler as parts of a process. `skillward up` runs each of them on a thread of its own."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Callable
from typing import Any

from celery import beat
from celery.worker import state
from django.conf import settings

from governance.celery import app
from governance.processes.celery_scheduler import Scheduler
from governance.processes.lifecycle import RunningProcess, node_name
from skills_app.calls.queue.capacity import Capacity
from skills_app.calls.queue.workers import ThisWorker
from skills_app.calls.runtime import current_runtime
from skills_app.calls.workers.dispatch import Dispatcher
from skills_app.tasks import run_jobs_unasked

# A consumer's last read from Redis takes up to a second.
_JOIN_SECONDS = 2


def _start_thread(process: RunningProcess, name: str, work: Callable[[], None]) -> threading.Thread:
    def run() -> None:
        try:
            work()
        finally:
            process.part_ended(name)

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread


def stop_consumer(exit_code: int = 0) -> None:
    # WorkController.stop() hangs when called from another thread. Celery's own signal handler sets this flag too.
    state.should_stop = exit_code


@contextlib.asynccontextmanager
async def dispatching(controller: Any, process: RunningProcess) -> AsyncIterator[None]:
    """Lets the tasks of a Celery worker run on this process's event loop."""
    runtime, queues = current_runtime(), frozenset(app.amqp.queues.consume_from)
    Dispatcher(runtime, ThisWorker(controller.hostname, queues, Capacity(controller.concurrency)))
    # Without Redis the scheduler is a thread of the only process, so its ticks cannot stop.
    jobs = [asyncio.create_task(run_jobs_unasked(runtime))] if settings.REDIS_URL else []
    try:
        yield
    finally:
        for task in jobs:
            task.cancel()


@contextlib.asynccontextmanager
async def workers(process: RunningProcess) -> AsyncIterator[None]:
    # Remote control and events need a broker that other processes can reach.
    app.conf.worker_enable_remote_control = is_shared = bool(settings.REDIS_URL)
    controller = app.WorkController(hostname=node_name("up"), without_heartbeat=not is_shared)
    async with dispatching(controller, process):
        thread = _start_thread(process, "worker", controller.start)

        async def stop_taking_calls() -> None:
            stop_consumer()

        current_runtime().drain_steps.insert(0, stop_taking_calls)
        try:
            yield
        finally:
            stop_consumer()
            await asyncio.to_thread(thread.join, _JOIN_SECONDS)


@contextlib.asynccontextmanager
async def scheduler(process: RunningProcess) -> AsyncIterator[None]:
    service, process.is_scheduler = beat.Service(app, scheduler_cls=Scheduler), True
    _start_thread(process, "scheduler", service.start)
    try:
        yield
    finally:
        service.stop()

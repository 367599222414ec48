"""Celery tasks. Each task submits its work to the event loop and returns at once, so waiting holds no thread."""

import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import cache
from typing import Any

from celery import shared_task
from django.conf import settings
from django.contrib.sessions.backends.db import SessionStore
from django.utils import timezone

from skills_app.alerts.deliveries import deliver_alerts
from skills_app.alerts.raising import erase_old_alerts, look_for_alerts
from skills_app.calls.errors import DATABASE_UNAVAILABLE, log_unexpected
from skills_app.calls.live import QueuedCall
from skills_app.calls.queue.broker import EXECUTE_TASK, SWEEP_TASK
from skills_app.calls.runtime import Runtime, current_runtime
from skills_app.calls.workers.breaker_probes import start_due_probes
from skills_app.calls.workers.dispatch import Dispatcher
from skills_app.calls.workers.sweeper import sweep
from skills_app.calls.workers.tool_lists import LIST_TOOLS_TASK, answer_listing
from skills_app.changes.submissions import erase_old_submissions
from skills_app.imports.actions.drift import check_for_drift
from skills_app.metrics.chart_totals import erase_old_chart_totals
from skills_app.metrics.ended_calls import process_ended_calls
from skills_app.releases.actions.ramps import advance_ramps

COUNT_TASK = "skillward.roll_up"
PROBE_TASK = "skillward.probe"
DRIFT_TASK = "skillward.drift"
ALERT_TASK = "skillward.alert"
TIDY_TASK = "skillward.tidy"
JOB_INTERVAL_SECONDS = {
    SWEEP_TASK: 2,
    COUNT_TASK: 1,
    PROBE_TASK: 1,
    ALERT_TASK: 2,
    DRIFT_TASK: min(settings.DRIFT_SECONDS, 30),
    TIDY_TASK: 300,
}

_running = {task: threading.Lock() for task in JOB_INTERVAL_SECONDS}


@cache
def dispatcher() -> Dispatcher:
    return Dispatcher(current_runtime())


def _done_callback(release: Callable[[], None]) -> Callable[[Future[None]], None]:
    def done(future: Future[None]) -> None:
        release()
        error = None if future.cancelled() else future.exception()
        if error and not isinstance(error, DATABASE_UNAVAILABLE):
            log_unexpected(error)

    return done


@shared_task(name=EXECUTE_TASK)
def execute_calls(queued_calls: list[list[str]]) -> None:
    enqueueing = dispatcher().enqueue([QueuedCall(*fields) for fields in queued_calls])
    current_runtime().submit(enqueueing).add_done_callback(_done_callback(lambda: None))


def _start_job(task: str, job: Callable[[Runtime], Coroutine[Any, Any, None]]) -> None:
    """Starts a periodic job, unless this process is stopping or is still running the same job."""
    runtime = current_runtime()
    if not runtime.stopping and _running[task].acquire(blocking=False):
        runtime.submit(job(runtime)).add_done_callback(_done_callback(_running[task].release))


@shared_task(name=SWEEP_TASK)
def sweep_calls() -> None:
    _start_job(SWEEP_TASK, sweep)


@shared_task(name=PROBE_TASK)
def probe_upstreams() -> None:
    _start_job(PROBE_TASK, start_due_probes)


@shared_task(name=DRIFT_TASK)
def look_for_drift() -> None:
    _start_job(DRIFT_TASK, check_for_drift)


@shared_task(name=LIST_TOOLS_TASK)
def list_stdio_tools(listing_id: str) -> None:
    runtime = current_runtime()
    runtime.submit(answer_listing(runtime, listing_id)).add_done_callback(_done_callback(lambda: None))


@shared_task(name=COUNT_TASK)
def count_calls_and_advance_ramps() -> None:
    _start_job(COUNT_TASK, _count_calls_and_advance_ramps)


async def _count_calls_and_advance_ramps(runtime: Runtime) -> None:
    if await runtime.database.run(process_ended_calls):
        await runtime.database.run(advance_ramps)


@shared_task(name=ALERT_TASK)
def send_alerts() -> None:
    _start_job(ALERT_TASK, _send_alerts)


async def _send_alerts(runtime: Runtime) -> None:
    await runtime.database.run(look_for_alerts, timezone.now())
    await deliver_alerts(runtime.database, runtime.connections.outbound)


@shared_task(name=TIDY_TASK)
def erase_old_rows() -> None:
    _start_job(TIDY_TASK, _erase_old_rows)


async def _erase_old_rows(runtime: Runtime) -> None:
    await runtime.database.run(erase_old_chart_totals, timezone.now())
    await runtime.database.run(erase_old_alerts, timezone.now())
    await runtime.database.run(erase_old_submissions, timezone.now())
    await runtime.database.run(SessionStore.clear_expired)

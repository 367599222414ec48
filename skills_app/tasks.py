"""Celery tasks. Each starts its work on the event loop and returns a future, so waiting holds no thread.

The worker's pool keeps a task active until its future is done.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

from celery import Task, shared_task
from django.conf import settings
from django.contrib.sessions.backends.db import SessionStore

from skills_app.access.actions.clients import erase_unused_clients
from skills_app.access.erasures import continue_erasures
from skills_app.alerts.deliveries import deliver_alerts
from skills_app.alerts.queues import alert_on_unserved_queues
from skills_app.alerts.raising import erase_old_alerts, look_for_alerts
from skills_app.calls.connections.revocations import send_revocations
from skills_app.calls.delegation import UPSTREAM_REQUEST_TASK
from skills_app.calls.errors import DATABASE_UNAVAILABLE, log_unexpected
from skills_app.calls.live import QueuedCall
from skills_app.calls.queue.broker import EXECUTE_CLAIMED_TASK, EXECUTE_TASK
from skills_app.calls.queue.shadows import SHADOW_TASK, QueuedShadow
from skills_app.calls.runtime import Runtime, current_runtime
from skills_app.calls.shadows.running import run_shadows
from skills_app.calls.workers.archiving import archive_or_alert
from skills_app.calls.workers.breaker_probes import start_due_probes
from skills_app.calls.workers.dispatch import current_dispatcher
from skills_app.calls.workers.retention import erase_expired
from skills_app.calls.workers.sweeper import sweep
from skills_app.calls.workers.upstream_requests import answer_request
from skills_app.changes.invalidations import erase_old_invalidations
from skills_app.changes.submissions import erase_old_submissions
from skills_app.imports.actions.drift import check_for_drift
from skills_app.infra.clock import now
from skills_app.infra.free_space import shrink_database
from skills_app.metrics.chart_totals import erase_old_chart_totals
from skills_app.metrics.ended_calls import RetiredKeyError, process_ended_calls
from skills_app.metrics.found_totals import erase_old_found_totals
from skills_app.metrics.gate_totals import merge_old_gate_totals
from skills_app.processes.heartbeats import erase_old_processes
from skills_app.releases.actions.ramps import advance_ramps

_UNASKED_POLL_SECONDS = 0.5


@shared_task(name=EXECUTE_TASK)
def execute_calls(queued_calls: list[list[Any]]) -> Future[None]:
    return current_dispatcher().start([QueuedCall(*fields) for fields in queued_calls])


@shared_task(name=EXECUTE_CLAIMED_TASK)
def execute_claimed_calls(call_ids: list[str]) -> Future[None]:
    return current_dispatcher().start_claimed(call_ids)


@shared_task(name=SHADOW_TASK)
def execute_shadows(shadows: list[list[Any]], message_id: str) -> Future[None]:
    runtime = current_runtime()
    return runtime.submit(run_shadows(runtime, [QueuedShadow(*fields) for fields in shadows], message_id))


@shared_task(name=UPSTREAM_REQUEST_TASK)
def ask_upstream(request_id: str) -> Future[None]:
    runtime = current_runtime()
    return runtime.submit(_logging_errors(answer_request(runtime, request_id)))


async def _logging_errors(work: Coroutine[Any, Any, None]) -> None:
    try:
        await work
    except DATABASE_UNAVAILABLE:
        pass
    except Exception as error:
        log_unexpected(error)
        raise


async def _count_calls_and_advance_ramps(runtime: Runtime) -> None:
    """Goes on until it has caught up. Meanwhile, later ticks start the same job on other workers."""
    with contextlib.suppress(RetiredKeyError):
        while not await runtime.job_database.run(process_ended_calls):
            if runtime.stopping:
                return
        await runtime.job_database.run(advance_ramps)


async def _send_alerts(runtime: Runtime) -> None:
    await runtime.job_database.run(look_for_alerts, now())
    await runtime.job_database.run(alert_on_unserved_queues)
    await deliver_alerts(runtime.job_database, runtime.pools.outbound)


async def _stop_unlisted_servers(runtime: Runtime) -> None:
    runtime.pools.channels.retire_unlisted(runtime.catalog.latest.destinations)


async def _continue_erasures(runtime: Runtime) -> None:
    await runtime.job_database.run(continue_erasures, now())


async def _erase_old_rows(runtime: Runtime) -> None:
    totals = erase_old_chart_totals, erase_old_found_totals
    for erase in (*totals, erase_old_alerts, erase_old_submissions, erase_old_processes):
        await runtime.job_database.run(erase, now())
    await runtime.job_database.run(erase_old_invalidations)
    await runtime.job_database.run(SessionStore.clear_expired)
    await _in_steps(runtime, erase_unused_clients(now()))
    await _in_steps(runtime, merge_old_gate_totals(now()))


async def _erase_expired(runtime: Runtime) -> None:
    await _in_steps(runtime, erase_expired(now()))


async def _archive(runtime: Runtime) -> None:
    if settings.ARCHIVES_CALLS:
        await _in_steps(runtime, archive_or_alert())
    await _in_steps(runtime, shrink_database())


async def _in_steps(runtime: Runtime, steps: Iterator[None]) -> None:
    await runtime.job_database.run_steps(steps, lambda: runtime.stopping)


class ScheduledJob(NamedTuple):
    run: Callable[[Runtime], Coroutine[Any, Any, None]]
    interval_seconds: float
    # Whether each worker also runs it unasked, because only that worker may be able to do some of it.
    on_every_worker: bool = False


SCHEDULED_JOBS = {
    "skillward.sweep": ScheduledJob(sweep, 2),
    "skillward.roll_up": ScheduledJob(_count_calls_and_advance_ramps, 1),
    "skillward.probe": ScheduledJob(start_due_probes, 1, on_every_worker=True),
    "skillward.alert": ScheduledJob(_send_alerts, 2),
    "skillward.drift": ScheduledJob(check_for_drift, min(settings.DRIFT_SECONDS, 30)),
    "skillward.retire": ScheduledJob(_stop_unlisted_servers, min(settings.DRIFT_SECONDS, 30), on_every_worker=True),
    "skillward.erase": ScheduledJob(_continue_erasures, 10),
    "skillward.revoke": ScheduledJob(send_revocations, 2),
    "skillward.tidy": ScheduledJob(_erase_old_rows, 300),
    "skillward.expire": ScheduledJob(_erase_expired, 2),
    "skillward.archive": ScheduledJob(_archive, min(settings.ARCHIVE_SECONDS, 300)),
}
_running_jobs: set[str] = set()
_last_started = dict.fromkeys(SCHEDULED_JOBS, -math.inf)


def _run_scheduled_job(task: Task) -> Future[None]:
    runtime = current_runtime()
    current_dispatcher().worker.ticked_at = now()
    return runtime.submit(_run_job(runtime, task.name))


for _name in SCHEDULED_JOBS:
    shared_task(name=_name, bind=True)(_run_scheduled_job)


async def _run_job(runtime: Runtime, name: str) -> None:
    """Runs a job, unless this process is stopping or is still running the same job."""
    if not runtime.stopping and name not in _running_jobs:
        _running_jobs.add(name)
        _last_started[name] = time.monotonic()
        try:
            await _logging_errors(SCHEDULED_JOBS[name].run(runtime))
        finally:
            _running_jobs.remove(name)


async def run_jobs_unasked(runtime: Runtime) -> None:
    """Runs the jobs that every worker must run. When the scheduler's ticks stop, one worker runs all the jobs."""
    while True:
        await asyncio.sleep(_UNASKED_POLL_SECONDS)
        this, runner = runtime.workers.this, runtime.workers.latest.job_runner
        runs_all = bool(this and runner and runner.pk == this.id)
        for name, job in SCHEDULED_JOBS.items():
            # While there are ticks, the worker waits a little longer, so that it seldom runs a job twice.
            seconds = job.interval_seconds + (0 if runs_all else _UNASKED_POLL_SECONDS)
            if (runs_all or job.on_every_worker) and time.monotonic() - _last_started[name] >= seconds:
                runtime.submit(_run_job(runtime, name))

"""Celery tasks. Each hands its work to the runtime's loop and returns, so that waiting holds no thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from uuid import UUID

from celery import shared_task
from django.conf import settings

from skills_app.calls.execution import claim_and_execute
from skills_app.calls.failures import DATABASE_AWAY, unexpected
from skills_app.calls.queue import EXECUTE_TASK, SWEEP_TASK
from skills_app.calls.runtime import current_runtime
from skills_app.calls.sweeper import sweep

JOB_SECONDS = {SWEEP_TASK: 2}

_sweeping = threading.Lock()


@cache
def _capacity() -> threading.Semaphore:
    return threading.Semaphore(settings.WORKER_CONCURRENCY)


def _then(release: Callable[[], None]) -> Callable[[Future[None]], None]:
    def done(future: Future[None]) -> None:
        release()
        error = None if future.cancelled() else future.exception()
        if error and not isinstance(error, DATABASE_AWAY):
            unexpected(error)

    return done


@shared_task(name=EXECUTE_TASK)
def execute_calls(call_ids: list[str]) -> None:
    runtime, capacity = current_runtime(), _capacity()
    for call_id in call_ids:
        while not capacity.acquire(timeout=0.2):
            if runtime.stopping:
                return
        runtime.submit(claim_and_execute(runtime, UUID(call_id))).add_done_callback(_then(capacity.release))


@shared_task(name=SWEEP_TASK)
def sweep_calls() -> None:
    runtime = current_runtime()
    if not runtime.stopping and _sweeping.acquire(blocking=False):
        runtime.submit(sweep(runtime)).add_done_callback(_then(_sweeping.release))
